"""`hmlc predict`."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few, notice

from ..forest import HMLCForest
from . import listing, photos, rows
from .listing import Answers
from .options import Choice, Columns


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
    total = changed = 0

    def recorded(add_scores: Callable[[Answers], None] | None) -> Iterator[Answers]:
        nonlocal total, changed
        for answers in blocks:
            total += len(answers.names)
            unread.extend(answers.failures.values())
            if add_scores:
                add_scores(answers)
            if write_xmp:
                changed += listing.write_sidecars(answers, unwritten)
            yield answers

    with (
        listing.score_file(scores_path, kind, model.hierarchy) if scores_path else nullcontext() as add_scores
    ):
        answered, closed = recorded(add_scores), None
        try:
            listing.print_labels(answered, style)
        except BrokenPipeError as error:  # as after `| head`: the files that were asked for are still written
            deque(answered if scores_path or write_xmp else (), maxlen=0)
            closed = error
    if closed:
        raise closed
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
