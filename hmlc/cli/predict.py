"""`hmlc predict`."""

import sys
from collections import deque
from contextlib import nullcontext
from pathlib import Path

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few, notice

from ..data.options import Columns
from ..forest import HMLCForest
from . import listing, photos, rows
from .options import Choice


def predict(
    model_path: Path,
    paths: list[Path],
    columns: Columns,
    choice: Choice,
    style: str,
    scores_path: Path | None,
    write_xmp: bool = False,
) -> None:
    if scores_path is not None:
        listing.check_scores_output(scores_path)
    model = hmlc.load(model_path)
    if isinstance(model, HMLCForest):
        if write_xmp:
            raise ValueError(f"--write-xmp is for photos, but {model_path} holds a forest")
        kind, blocks = "row", iter([rows.predict(model, paths, columns, choice)])
    elif choice.single_path or choice.confidence is not None or choice.similar:
        raise ValueError(
            f"--single-path, --confidence and --similar are for forests, which {model_path} is not"
        )
    else:
        kind, blocks = "image", photos.predict(photos.checked(model, model_path), paths, columns, choice)
    if ranks.rank() != 0:
        deque(blocks, maxlen=0)  # this rank only does its share of the work
        return
    unread: list[str] = []
    unwritten: list[str] = []
    total, changed, closed = 0, 0, None
    scores_file = listing.score_file(scores_path, kind, model.hierarchy) if scores_path else nullcontext()
    with scores_file as add_scores:
        for answers in blocks:
            if add_scores:
                add_scores(answers)
            if write_xmp:
                changed += listing.write_sidecars(answers, unwritten)
            try:
                listing.print_labels(answers, style, first=not total)
                sys.stdout.flush()
            except BrokenPipeError as error:  # as after `| head`
                if not (scores_path or write_xmp):
                    raise
                closed = error  # the files that were asked for are still written
            total += len(answers.names)
            unread += answers.failures.values()
    if closed:
        raise closed
    if style == "json":
        print("]")
    if write_xmp:
        notice(f"Added tags to {changed:,} sidecar{'s' * (changed != 1)}")
    faults = {"could not be read": unread, "could not be tagged": unwritten}
    messages = [
        f"{len(cases)} of {total} photos {fault}:\n" + first_few(cases, "\n")
        for fault, cases in faults.items()
        if cases
    ]
    if messages:
        raise ValueError("\n".join(messages))
