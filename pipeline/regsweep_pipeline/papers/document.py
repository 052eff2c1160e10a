"""The document model of the reproduction, rendered by both the HTML and the Markdown template."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from regsweep_pipeline.analysis.plots import Panel
from regsweep_pipeline.papers.verdicts import ClaimResult


@dataclass(frozen=True)
class Table:
    caption: str
    frame: pd.DataFrame  # formatted strings
    html_only: bool = False  # omitted from Markdown; collapsed in HTML if it has a caption


@dataclass(frozen=True)
class PanelFigure:
    """A figure with one or more panels."""

    name: str  # the file name, without a suffix
    caption: str
    panels: Sequence[Panel]
    column_count: int = 2
    html_only: bool = False  # omitted from Markdown; collapsed in HTML


@dataclass(frozen=True)
class Subsection:
    heading: str
    summary: str = ""
    method: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[PanelFigure] = ()
    claim_result: ClaimResult | None = None


@dataclass(frozen=True)
class Section:
    anchor: str
    heading: str
    introduction: str
    subsections: Sequence[Subsection]
