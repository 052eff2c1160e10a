"""Saving a fitted model, and applying a saved model to a table."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from regsweep_data.dataset import DataError
from regsweep_data.rows import make_default_names
from regsweep_pipeline.errors import InputError, RunError, format_exception, prefix_errors
lazy from regsweep_core.sklearn_adapter.predictor import stack_label_scores
lazy from regsweep_data.tables.prediction import read_inputs
lazy from regsweep_pipeline.refit.replay import Replay


def check_output_path(path: Path, overwrite: bool) -> None:
    """Fail before the work starts, if `write_output` would refuse the path."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. To replace it, pass --force.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {path.parent}.")


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    try:
        with path.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def save_model(model: Any, path: Path, overwrite: bool) -> None:
    """Write a pickle. It embeds the classes and functions from the study's own files."""
    try:
        content = cloudpickle.dumps(model)
    except Exception as error:
        raise RunError(f"The model cannot be pickled: {format_exception(error)}.") from error
    write_output(path, content, overwrite)


def load_model(path: Path) -> Any:
    """Unpickle the output of `regsweep fit` or `regsweep replay --save`. This runs code from the file."""
    try:
        model = pickle.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        raise InputError(f"Cannot load {path} as a model: {format_exception(error)}.") from error
    if not hasattr(model, "input_schema_") and isinstance(model, Replay):
        model = model.model
    if not hasattr(model, "input_schema_"):
        raise InputError(f"{path} is not a model saved by `regsweep fit` or `regsweep replay --save`.")
    return model


def predict_table(model: Any, source: str) -> pd.DataFrame:
    """Return one row per row of the table: the prediction and, if the model has them, class probabilities."""
    template, options = model.input_schema_["template"], model.input_schema_["options"]
    inputs = _read_inputs(source, template, options)
    try:
        predicted = np.asarray(model.predict(inputs)).reshape(len(inputs), -1)
        has_probabilities = hasattr(model, "predict_proba")
        probabilities = stack_label_scores(model, model.predict_proba(inputs)) if has_probabilities else None
    except Exception as error:
        raise RunError(f"The model cannot predict these rows: {format_exception(error)}.") from error

    names, labels = ["prediction"], getattr(model, "classes_", None)
    if predicted.shape[1] > 1:
        labels = model.input_schema_["targets"]
        names = [f"prediction_{label}" for label in labels]
    table = pd.DataFrame(predicted, columns=names)
    if probabilities is not None and labels is not None:
        table[[f"probability_{label}" for label in labels]] = np.asarray(probabilities)
    return table


def _read_inputs(source: str, template: Any, options: Mapping[str, Any]) -> Any:
    with prefix_errors("The input", DataError):
        if isinstance(template, pd.DataFrame):
            return read_inputs(source, template, options)
        if isinstance(template, np.ndarray) and template.ndim == 2:  # its columns are named x0, x1, ...
            columns = make_default_names(template.shape[1])
            return read_inputs(source, pd.DataFrame(template, columns=columns), options).to_numpy()
    raise InputError(
        "The model takes a sparse matrix or a list of documents, not a table. Load it with pickle, and call "
        "its predict()."
    )
