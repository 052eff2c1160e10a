"""Reading and planning the papers' studies, without the datasets that are unavailable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regsweep_data.catalog.download import fetch_file
from regsweep_data.catalog.entries import CATALOG
from regsweep_data.catalog.files import FILES
from regsweep_data.dataset import DataUnavailableError
from regsweep_pipeline.papers.extended_studies import derive_extended_studies, derive_sensitivity_studies
from regsweep_pipeline.papers.published import MAIN_STUDIES
from regsweep_pipeline.planning.plan import Plan, make_plan
from regsweep_pipeline.storage.store import Store
from regsweep_pipeline.study.schema import Study

DESIGNS = Path(__file__).parent / "designs"


@dataclass(frozen=True)
class PaperPlans:
    """The plans that can run. Each writes to a subdirectory named after its study."""

    plans: Sequence[Plan]
    unavailable_datasets: Mapping[str, str]  # the download error, by catalog name

    @property
    def advice(self) -> str:
        """A message that lists the unavailable datasets and their URLs, or "" if there are none."""
        if not self.unavailable_datasets:
            return ""
        lines = [
            f"Skipped datasets whose files could not be downloaded: {', '.join(self.unavailable_datasets)}.",
            "Run again with a network, or save these files in a directory and set REGSWEEP_DATA_DIR to it:",
        ]
        lines += [
            f"  {name}: {url}" for name in self.unavailable_datasets for url in list_download_urls(name)
        ]
        return "\n".join(lines)


def list_download_urls(dataset: str) -> list[str]:
    return [FILES[file_name].url for file_name in CATALOG[dataset].files]


def read_paper_study(name: str) -> Study:
    return Study.from_file(DESIGNS / f"{name}.toml")


def plan_papers(
    out: str, fresh: bool = False, trials: int | None = None, extended: bool = False
) -> PaperPlans:
    """Plan the studies under `out`. A study whose datasets are all unavailable gets no plan."""
    Store(out).check_directory()
    ness, characters, guijarro = map(read_paper_study, MAIN_STUDIES)
    studies = [ness, characters, guijarro, *derive_sensitivity_studies(guijarro)]
    if extended:
        studies += derive_extended_studies(ness, characters, guijarro)
    sources = dict.fromkeys(_get_source(*item) for study in studies for item in study.datasets.items())
    unavailable = {source: error for source in sources if (error := _try_download(source))}
    plans = []
    for study in studies:
        datasets = {
            label: options
            for label, options in study.datasets.items()
            if _get_source(label, options) not in unavailable
        }
        if datasets:
            study = study.model_copy(update={"datasets": datasets, "trials": trials or study.trials})
            plans.append(make_plan(study, f"{out.rstrip('/')}/{study.name}", fresh))
    return PaperPlans(plans, unavailable)


def _get_source(label: str, options: Mapping[str, Any]) -> str:
    return str(options.get("source", label))


def _try_download(source: str) -> str | None:
    """Fetch the files of the catalog dataset `source`, and return the error message if that fails."""
    try:
        for file_name in CATALOG[source].files:
            fetch_file(file_name)
    except DataUnavailableError as error:
        return str(error)
    return None
