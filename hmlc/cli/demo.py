"""`hmlc demo`."""

import torch
from sklearn.datasets import load_digits

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice

from ..forest import HMLCForest
from ..hierarchy.hierarchy import Hierarchy
from ..metrics import evaluation
from . import listing

_DIGITS_BY_SHAPE = {
    "looped": {"one loop": ["0", "6", "9"], "two loops": ["8"]},
    "open": {"curved": ["2", "3", "5"], "straight": ["1", "4", "7"]},
}


def demo(device: torch.device) -> None:
    digits, hierarchy = load_digits(), Hierarchy.from_nested(_DIGITS_BY_SHAPE)
    X, Y = torch.from_numpy(digits.data), hierarchy.encode(list(map(str, digits.target)))
    held_out = torch.arange(len(X)) % 4 == 0
    notice(f"Training on {int((~held_out).sum()):,} digits. The first run also compiles the kernels.")
    with ranks.alone():
        forest = HMLCForest.preset("accurate", hierarchy).to(device).fit(X[~held_out], Y[~held_out])
    scores, predicted = forest(X[held_out]), forest.predict(X[held_out])
    if ranks.rank() == 0:
        names = [f"a {digit}" for digit in digits.target[held_out.numpy()][:3]]
        listing.print_labels(
            [listing.Answers("image", names, scores[:3], predicted[:3], hierarchy, {})], "table"
        )
        print()
        listing.print_figures(evaluation.evaluate(Y[held_out], scores, hierarchy, predicted), as_json=False)
