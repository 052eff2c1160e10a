import sqlite3
from contextlib import closing

import pytest

from regsweep.prefect_runtime.server_main import copy_database


def test_a_database_is_copied_with_its_rows(tmp_path):
    with closing(sqlite3.connect(tmp_path / "source.db", autocommit=True)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE version AS SELECT 7")
        assert copy_database(tmp_path / "source.db", tmp_path / "cache/copy.db")
    with closing(sqlite3.connect(tmp_path / "cache/copy.db")) as database:
        assert database.execute("SELECT * FROM version").fetchall() == [(7,)]


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_missing_or_corrupt_template_is_not_used(tmp_path, content):
    if content is not None:
        (tmp_path / "template.db").write_bytes(content)
    assert not copy_database(tmp_path / "template.db", tmp_path / "home/prefect.db")
    assert not list(tmp_path.glob("home/*"))
