"""The schema of a study, in TOML or in Python."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ByteSize, ConfigDict, Field, PrivateAttr, StrictBool, ValidationError

from regsweep_data.redaction import redact_credentials
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline import limits
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.hashing.objects import get_import_path
from regsweep_pipeline.study import axes

Label = Annotated[
    str, Field(min_length=1, max_length=limits.MAX_LABEL_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")
]
Tables = dict[Label, dict[str, Any]]


class Study(BaseModel):
    """Every dataset × trainer × setting × trial. The fields are the top-level keys of a study file.

    Parameters
    ----------
    name : str, default "study"
        The name of its runs and reports.
    trials : int, default 10
        Repetitions of each dataset's protocol.
    seed : int, default 0
        The root of every random stream.
    datasets, trainers : dict of str to dict
        One table of options or parameters per label. Trainers with a ``function`` need no dataset.
    metrics : list, default []
        Scorer names, code references, scorers, functions, or tables with one of those as ``use``.
    primary_metric : str or callable, optional
        The metric that every selection uses. The default is the first of `metrics` that applies to the
        dataset and has a known direction, else ``"test_error"`` or ``"test_mse"``.
    store_predictions : bool, optional
        By default, predictions are stored if they take at most 1 GB uncompressed.
    racing : bool, default False
        Whether to stop giving trials to settings that are clearly behind on `primary_metric`.
    curves : bool, default False
        Whether to store the built-in trainers' scores at log-spaced epochs.
    train_scores : bool, default True
        Whether to score the training rows too.
    timeout : float, optional
        Seconds after which a trial fails.
    memory_limit : int or str, optional
        Memory past which a trial fails, such as ``"4GB"``.
    folder : path, default the working directory
        The base of relative paths.

    Examples
    --------
    >>> import regsweep
    >>> study = regsweep.Study(datasets={"iris": {}}, trainers={"sbllm": {"alpha": [0.001, 0.01]}})
    >>> study.trials
    10
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    name: Label = "study"
    trials: int = Field(default=10, ge=1, strict=True)
    seed: int = Field(default=0, ge=0, lt=2**63, strict=True)
    datasets: Tables = Field(default={}, repr=False)
    trainers: Tables = Field(min_length=1, repr=False)
    metrics: list[str | dict[str, Any] | Callable[..., float]] = []
    primary_metric: str | Callable[..., float] | None = None
    store_predictions: StrictBool | None = None
    racing: StrictBool = False
    curves: StrictBool = False
    train_scores: StrictBool = True
    timeout: float | None = Field(default=None, gt=0, strict=True)  # seconds for one trial
    memory_limit: ByteSize | None = None  # for one trial's process
    folder: Path = Field(default_factory=Path.cwd)  # the base of relative paths

    _file: str = PrivateAttr(default="study")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. Relative paths in it start from its directory."""
        file = Path(path)
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(
                f"{redact_credentials(os.fspath(path))}: cannot be read: {error.strerror}."
            ) from None
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"{file}: is not valid TOML in UTF-8: {error}.") from None
        directory = file.absolute().parent / str(table.get("folder", ""))
        return cls.from_table({"name": file.stem, **table, "folder": directory}, file.name)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], file: str = "study") -> Self:
        """Validate a dict laid out like a study file. `file` names it in error messages."""
        try:
            study = cls.model_validate(table)
        except ValidationError as error:
            raise InputError(f"{file}: {_describe_validation_error(error)}") from None
        study._file = file
        return study

    @property
    def file(self) -> str:
        """The study's name in error messages."""
        return self._file

    def to_json(self) -> dict[str, Any]:
        """Return the study as a file would hold it, with credentials redacted and Python objects as text."""
        table = {name: to_json_value(value) for name, value in self if value is not None}
        for kind, key in (("trainers", "use"), ("trainers", "function"), ("datasets", "generator")):
            for label, entries in getattr(self, kind).items():
                if path := get_import_path(entries.get(key)):
                    table[kind][label][key] = path
        return table | {"folder": str(self.folder.absolute())}


def coerce_study(study: Study | Mapping[str, Any] | str | os.PathLike[str]) -> Study:
    if isinstance(study, Study):
        return study
    return Study.from_table(study) if isinstance(study, Mapping) else Study.from_file(study)


def _describe_validation_error(error: ValidationError) -> str:
    problems = error.errors()
    # A misspelled key is also reported as a missing one; report the misspelling.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f'the top level has no key "{key}".{suggest_name(key, list(Study.model_fields))}'
    if problem["type"] in ("missing", "too_short") and key == "trainers":
        return "has no trainers. Add a table such as [trainers.sbllm]."
    if problem["loc"][-1] == "[key]":
        return f"a label in [{key}] must have 1 to {limits.MAX_LABEL_LENGTH} printable characters."
    location = ".".join(str(part) for part in problem["loc"][:2])
    expected = problem["msg"].replace("dictionary", "table")
    return f"`{location}`: {expected}, not {axes.format_value(problem['input'])[:80]}."


def to_json_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | range) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return [to_json_value(item) for item in value]
    if isinstance(value, tuple) and not any(hasattr(item, "shape") for item in value):
        return {"value": [to_json_value(item) for item in value]}
    if value is None:
        return {"none": True}
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | os.PathLike):
        return redact_credentials(os.fspath(value))
    return f"<{getattr(value, '__name__', type(value).__name__)} from Python>"
