"""A tree as rules that people can read."""

from datetime import datetime, timedelta

import numpy as np

from pcanet_torch._core.progress import printable

from ..hierarchy.hierarchy import Hierarchy
from .frames import Schema
from .predict import Predictor
from .trees import WHOLE, Trees

_SHOWN_LABELS = 5


def describe(
    forest: Predictor,
    tree: int,
    max_depth: int | None,
    hierarchy: Hierarchy,
    columns: int,
    schema: Schema,
) -> str:
    """Write a tree over so many `columns` as nested "if … else" lines. "…" is below `max_depth`."""
    trees = Trees(*(part.cpu() for part in forest.trees))
    sources, weights = forest.projections.projection_columns, forest.projections.projection_weights.flatten(1)

    names, categories, times = schema

    def feature(column: int) -> str:
        return names[column] if names else f"x[{column}]"

    def projection(index: int) -> str:
        ranked = sources[weights[:, index].abs().argsort(descending=True, stable=True)]
        chief = list(dict.fromkeys(ranked.tolist()))[:3]
        return f"projection {index} (of {', '.join(map(feature, chief))}, …)"

    def condition(split: int) -> str:
        column, left, _, missing, subset = trees.splits[split].tolist()
        name = feature(column) if column < columns else projection(column - columns)
        if subset >= 0:
            known = (categories[column] if categories and column < len(categories) else None) or ()
            values = np.flatnonzero(np.unpackbits(trees.subsets[subset].numpy(), bitorder="little"))
            return f"{name} in {{{', '.join(known[v] if v < len(known) else str(v) for v in values)}}}"
        threshold = trees.split_thresholds.numpy()[split]
        if np.isinf(threshold):
            return f"{name} is missing" if threshold < 0 else f"{name} is not missing"
        bound = _date(float(threshold)) if times and column < columns and times[column] else str(threshold)
        return f"{name} <= {bound}" + " or missing" * (missing == left)

    def prediction(leaf: int) -> str:
        start, stop = trees.leaf_offsets[leaf : leaf + 2].tolist()
        shares = dict(
            zip(trees.leaf_labels[start:stop].tolist(), trees.leaf_shares[start:stop].tolist(), strict=True)
        )
        implied = {
            p for label, share in shares.items() for p in hierarchy.parents[label] if shares.get(p) == share
        }
        ranked = sorted(shares.keys() - implied, key=lambda label: (-shares[label], label))
        shown = [
            f"{hierarchy.short_names[label]} {shares[label] / WHOLE:.2f}" for label in ranked[:_SHOWN_LABELS]
        ]
        rows = int(trees.leaf_rows[leaf])
        text = ", ".join(shown + ["…"] * (len(ranked) > len(shown))) or "no label"
        return f"{text} ({rows} row{'s' * (rows != 1)})"

    lines = []
    waiting: list[tuple[int, int | None]] = [(0, int(trees.roots[tree]))]
    while waiting:
        depth, link = waiting.pop()
        if link is None:
            line = "else:"
        elif link < 0:
            line = prediction(~link)
        elif depth == max_depth:
            line = "…"
        else:
            line = f"if {condition(link)}:"
            _, left, right, _, _ = trees.splits[link].tolist()
            waiting += [(depth + 1, right), (depth, None), (depth + 1, left)]
        lines.append("    " * depth + printable(line))
    return "\n".join(lines)


def _date(seconds: float) -> str:
    """Write seconds since 1970 as a date and time in UTC."""
    return str(datetime(1970, 1, 1) + timedelta(seconds=seconds))
