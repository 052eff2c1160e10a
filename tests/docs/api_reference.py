"""Generate docs/api.md from the NumPy-style docstrings of the public objects: `make docs`."""

import annotationlib
import inspect
from pathlib import Path

from griffe import Docstring

import regsweep
from regsweep_pipeline.analysis.accessor import Sweep

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
INTRODUCTION = """# API reference

Generated from the docstrings by `make docs`. Every example runs as a test, after `import regsweep`, in an
empty working directory. `ds.sweep` is the accessor on the Dataset that `open_results` returns.
"""


def list_methods(cls, prefix):
    members = vars(cls).items()
    return {
        f"{prefix}.{name}": member
        for name, member in members
        if inspect.isfunction(member) and name[0] != "_"
    }


def list_public_objects():
    """Map each public name to its object, functions first."""
    exported = {f"regsweep.{name}": getattr(regsweep, name) for name in regsweep.__all__}
    exported = {name: getattr(value, "fn", value) for name, value in exported.items()}  # unwraps flows
    functions = {name: value for name, value in exported.items() if not inspect.isclass(value)}
    driver_methods = {"regsweep.Driver.run": regsweep.Driver.run}
    return functions | {"ds.sweep": Sweep} | list_methods(Sweep, "ds.sweep") | exported | driver_methods


def parse_sections(value):
    return Docstring(inspect.getdoc(value) or "").parse("numpy", warnings=False)


def get_parameters(value):
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    return {name: parameter for name, parameter in signature.parameters.items() if name != "self"}


def format_signature(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return f"class {name}({value.__base__.__name__})"
    if value is Sweep:
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in get_parameters(value).values()
    ]
    return name + inspect.Signature(parameters).format(max_width=100 - len(name))


def format_cell(text):
    return " ".join(str(text or "").split()).replace("|", "\\|")


def format_section(section):
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind == "examples":
        parts = (
            f"```pycon\n{text}\n```" if part.value == "examples" else text for part, text in section.value
        )
        return "\n\n".join(parts)
    if kind == "admonition":
        return section.value.description
    rows = [f"| {kind} | type | description |", "|---|---|---|"]
    for item in section.value:
        name = getattr(item, "name", "")
        rows.append(
            f"| {name and f'`{name}`'} | {format_cell(item.annotation)} | {format_cell(item.description)} |"
        )
    return "\n".join(rows)


def render_page():
    blocks = [INTRODUCTION.strip()]
    for name, value in list_public_objects().items():
        blocks += [f"## `{name}`", f"```python\n{format_signature(name, value)}\n```"]
        blocks += map(format_section, parse_sections(value))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page())
