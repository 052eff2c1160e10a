import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_guarantee_names_tests_that_exist():
    sources = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    tests = " ".join(re.findall(r"^def (test_\w+)", sources, re.MULTILINE))
    rows = re.findall(r"^\|.* \| (.*) \|$", (TESTS.parent / "docs/guarantees.md").read_text(), re.MULTILINE)
    names = [name.strip("`") for row in rows if row != "tests" for name in row.split(", ")]
    assert len(names) > 40
    assert [name for name in names if name not in tests] == []
