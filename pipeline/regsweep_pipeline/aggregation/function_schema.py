"""Adding functions' outputs to a layout. Unlike other variables, they are known only from the records."""

import dataclasses
from typing import Any

import numpy as np

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.aggregation.schema import RESERVED_NAMES, Coordinate, NameAllocator, Schema, Variable
from regsweep_pipeline.evaluation.function_outputs import get_output_column, parse_signature
from regsweep_pipeline.storage.index import JournalIndex
from regsweep_pipeline.study.functions import OutputDeclarations


def add_output_variables(layout: Layout, index: JournalIndex) -> Layout:
    """Return `layout` with a variable for each output in `index`, and with the functions' primary metric."""
    schema = layout.schema
    if "declared_outputs" not in schema.attrs:
        return layout
    attrs, coordinates, variables = dict(schema.attrs), dict(schema.coordinates), dict(schema.variables)
    declarations = OutputDeclarations(**attrs.pop("declared_outputs"))
    names = NameAllocator([*RESERVED_NAMES, *coordinates, *schema.stored_variables])
    outputs = dict.fromkeys(
        item for text in index.signatures.values() for item in parse_signature(text).items()
    )
    allocated = {(name, shape): names.allocate_name(name) for name, shape in outputs}
    for (name, shape), variable_name in allocated.items():
        dims = tuple(names.allocate_name(f"{name}_dim_{axis}") for axis in range(len(shape)))
        coordinates |= {
            dim: Coordinate.from_array((dim,), np.arange(n)) for dim, n in zip(dims, shape, strict=True)
        }
        description: dict[str, Any] = {"long_name": name, "function_output": 1}
        if (direction := declarations.get_direction(name)) is not None:
            description["greater_is_better"] = int(direction)
        variables[variable_name] = Variable(get_output_column(name, shape), dims, description)

    scalars = {name: variable_name for (name, shape), variable_name in allocated.items() if not shape}
    directed = (name for name in scalars if declarations.get_direction(name) is not None)
    primary = next(filter(scalars.__contains__, (declarations.primary, *directed, *scalars)), None)
    primary_metrics = coordinates["primary_metric"].values
    primary_metrics[coordinates["task"].values == "function"] = scalars[primary] if primary else "fit_seconds"
    coordinates["primary_metric"] = Coordinate.from_array(("dataset",), primary_metrics)

    # A group's name gives way to an output's, since programs find the group by its trainer's label.
    groups = [
        dataclasses.replace(g, name=names.allocate_name(g.name, is_escaped=True)) for g in schema.groups
    ]
    attrs["groups"] = dict(zip(coordinates["trainer"].items, (group.name for group in groups), strict=True))
    attrs["outputs"] = list(allocated.values())
    return dataclasses.replace(
        layout,
        schema=Schema(coordinates, variables, groups, attrs),
        attrs=layout.attrs | {"notes": [*describe_missing_outputs(layout, index), *layout.attrs["notes"]]},
    )


def describe_missing_outputs(layout: Layout, index: JournalIndex) -> list[str]:
    """Return a sentence for each output that the study names and no function returned as a number."""
    if not index.signatures:
        return []
    declarations = OutputDeclarations(**layout.schema.attrs["declared_outputs"])
    outputs = (item for text in index.signatures.values() for item in parse_signature(text).items())
    scalars = [name for name, shape in outputs if not shape]
    return [
        f'The study names the output "{name}", but no function returned such a number.'
        + suggest_name(name, scalars)
        for name in dict.fromkeys((declarations.primary, *declarations.directions))
        if name and name not in scalars
    ]
