"""`hmlc evaluate`."""

from pathlib import Path

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice
from pcanet_torch._io.report import check_report_output

from ..forest import HMLCForest
from . import listing, photos, rows
from .options import Columns


def evaluate(
    model_path: Path,
    paths: list[Path],
    columns: Columns,
    leaves: bool,
    as_json: bool,
    report: Path | None,
) -> None:
    if report is not None and ranks.rank() == 0:
        check_report_output(report)
    model = hmlc.load(model_path)
    if isinstance(model, HMLCForest):
        result = rows.evaluate(model, paths, columns, leaves, report)
    else:
        result = photos.evaluate(photos.checked(model, model_path), paths, columns, leaves, report)
    if ranks.rank() == 0:
        listing.print_figures(result, as_json)
        if report is not None:
            notice(f"Wrote {report / 'index.html'}")
