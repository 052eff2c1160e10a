"""`regsweep trainers`, `replay`, `fit` and `predict`."""

import json
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from regsweep.cli.console import print_table
from regsweep.cli.options import ResultsArgument
from regsweep.progress import escape_control_characters, print_message
from regsweep_pipeline.errors import InputError
lazy from regsweep_core.registry import BUILT_IN_TRAINERS
lazy from regsweep_pipeline.aggregation.results import open_results
lazy from regsweep_pipeline.analysis.tables import to_csv
lazy from regsweep_pipeline.refit.final_model import fit_final_model
lazy from regsweep_pipeline.refit.function_replay import FunctionReplay
lazy from regsweep_pipeline.refit.model_file import (
    check_output_path,
    load_model,
    predict_table,
    save_model,
    write_output,
)
lazy from regsweep_pipeline.refit.replay import Replay
lazy from regsweep_pipeline.refit.replay import replay as replay_trial
lazy from regsweep_pipeline.study.axes import format_point

DatasetOption = Annotated[str | None, Option(metavar="LABEL", help="Required if there are several.")]
RunOption = Annotated[str | None, Option(metavar="ID", help="The default is the newest.")]
StudyOption = Annotated[Path | None, Option(metavar="FILE", help="The study file, if it has moved.")]
ForceOption = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]


def trainers() -> None:
    """List the built-in trainers, with their parameters."""
    for name, trainer in BUILT_IN_TRAINERS.items():
        rows = [
            {"parameter": parameter, "default": json.dumps(default), "meaning": trainer.help[parameter]}
            for parameter, default in trainer.defaults.items()
        ]
        print_table(rows, title=f"{name}: {trainer.summary}")
        print()
    print('Any scikit-learn estimator is a trainer too: use = "sklearn.svm:SVC", or "my_file.py:MyModel".')


def replay(
    out: ResultsArgument,
    values: Annotated[
        list[str] | None, Argument(metavar="[NAME=VALUE]...", help="The setting, such as alpha=0.004.")
    ] = None,
    dataset: DatasetOption = None,
    trainer: Annotated[str | None, Option(metavar="LABEL", help="Required if there are several.")] = None,
    setting: Annotated[
        int | None, Option(metavar="N", help="The setting's index, instead of its values.")
    ] = None,
    trial: Annotated[int, Option(metavar="N", help="Counted from 0.")] = 0,
    fold: Annotated[int, Option(metavar="N", help="Counted from 0.")] = 0,
    run: RunOption = None,
    study: StudyOption = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Pickle the model and its data here.")] = None,
    force: ForceOption = False,
) -> None:
    """Fit a stored trial again, and verify that its score matches."""
    if values and setting is not None:
        raise InputError("Give the setting by its values or by --setting, not both.")
    if save:
        check_output_path(save, force)
    requested = dict(map(_parse_assignment, values)) if values else setting
    result = replay_trial(out, dataset, trainer, requested, trial, fold, run=run, study=study, check=False)
    if isinstance(result, FunctionReplay):
        _print_call(result)
    else:
        _print_fit(result)
    if save:
        save_model(result, save, force)
        print_message(f"Saved {save}.")
    print(result.verdict)
    if not result.matches:
        raise Exit(1)


def _print_call(result: FunctionReplay) -> None:
    print(escape_control_characters(f"arguments: {format_point({'seed': result.seed, **result.params})}"))
    for name, values in result.outputs.items():
        print(f"{name}: array of shape {values.shape}" if values.ndim else f"{name}: {values:.12g}")


def _print_fit(result: Replay) -> None:
    print(f"model: {type(result.estimator).__name__}({format_point(result.params)})")
    print(f"rows: {len(result.train.index):,} training, {len(result.test.index):,} test")
    print(f"test {'MSE' if result.test.labels is None else 'error'}: {result.score:.12g}")
    if result.sensitivities is not None:
        row_count, unit_count = result.sensitivities.shape
        largest = abs(result.sensitivities).max()
        print(f"sensitivities: {row_count:,} rows × {unit_count:,} units, largest {largest:.3g}")


def fit(
    out: ResultsArgument,
    dataset: DatasetOption = None,
    trainer: Annotated[str | None, Option(metavar="LABEL", help="By default, all trainers compete.")] = None,
    save: Annotated[Path, Option("--save", "--out", metavar="FILE", help="Pickle the model here.")] = Path(
        "model.pkl"
    ),
    run: RunOption = None,
    study: StudyOption = None,
    force: ForceOption = False,
) -> None:
    """Fit the best setting on all rows, and save it with its preprocessing."""
    check_output_path(save, force)
    final = fit_final_model(open_results(out, run), dataset, trainer, study)
    best = final.setting
    print(f"best: {best.trainer}" + (f" ({best.label})" if best.label else ""))
    print(f"selected by: {best.metric}, mean {best.mean:.4g}")
    if final.chosen_params:
        print(f"chosen on all rows: {format_point(final.chosen_params)}")
    print(f"rows: {final.row_count:,} of {best.dataset}")
    save_model(final.model, save, force)
    print_message(f"Saved {save}.")


def predict(
    model: Annotated[
        Path, Argument(help="A file from `regsweep fit`. Loading it runs code: use only trusted files.")
    ],
    table: Annotated[str, Argument(help="A file or URL with the input columns. Other columns are ignored.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV file. The default is standard output.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Predict each row of a table with a saved model, and write CSV in the same row order."""
    if out:
        check_output_path(out, force)
    predictions = predict_table(load_model(model), table)
    if out:
        write_output(out, to_csv(predictions).encode(), force)
        print_message(f"Wrote {len(predictions):,} predictions to {out}.")
    else:
        sys.stdout.write(to_csv(predictions))


def _parse_assignment(argument: str) -> tuple[str, Any]:
    name, separator, value = argument.partition("=")
    if not separator:
        raise InputError(f'"{argument}" must look like NAME=VALUE, such as alpha=0.004.')
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
