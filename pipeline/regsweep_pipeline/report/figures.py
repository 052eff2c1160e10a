"""Exporting figures: as inline SVG, or as PDF and SVG files."""

import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from regsweep_pipeline.report.galleries import Gallery


def to_inline_svg(figure: Figure) -> Markup:
    """Return `figure` as an <svg> element with <text> labels, which a browser can search and render."""
    buffer = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "regsweep"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser uses its own fonts
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :]
    # The <style> element would apply to the whole page, so its one rule becomes an attribute.
    svg = re.sub(r"<style.*?</style>", "", svg, count=1).replace("<svg", '<svg stroke-linejoin="round"', 1)
    return Markup(re.sub(r' id="[\w.]+_\d+"|\n *(?=<)', "", svg))  # remove unreferenced ids and indentation


def save_galleries(galleries: Sequence[Gallery], directory: Path) -> list[Path]:
    """Write every panel to `directory` as PDF and SVG, and return the paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    for gallery in galleries:
        for panel in gallery.panels:
            figure = panel.to_figure()
            stem = directory / f"{len(paths) // 2 + 1:02}-{gallery.get_file_stem(panel)}"
            paths += [stem.with_suffix(".pdf"), stem.with_suffix(".svg")]
            with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers reject the default, Type 3
                for path in paths[-2:]:
                    figure.savefig(path)
    return paths
