"""How much each member of a model counts, chosen so that held-out photos' scores are probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

USUAL_SHARPNESS = 4.0  # the weights' sum where no photo can be held out
_PRIOR = 0.02  # the pull toward the usual weights, which settles them where few photos are held out
_LEAST_SHARE = 0.08  # of the weights' sum; a member below it is not worth computing
_MOST_VALUES = 10**7  # of one member; more photos than that allows would tell nothing new


def fit_blend(
    values: Tensor, truth: Tensor, weights: Tensor, usual: Sequence[float] | None = None
) -> tuple[Tensor, float]:
    """Return the members' weights under which held-out photos are likeliest, and the loss under them.

    A photo's scores are the softmax of the weighted sum of its `(members, N, classes)` `values`.
    `weights` says how much each photo counts, and `usual` in what proportions the members are expected to.
    A member that adds next to nothing gets 0.
    """
    some = slice(None, None, 1 + values[0].numel() // _MOST_VALUES)
    values, truth, weights = values[:, some].cpu().double(), truth[some].cpu(), weights[some].cpu().double()
    used, blend = list(range(len(values))), values.new_zeros(len(values))
    shares = values.new_tensor(usual or [1] * len(values))
    while True:
        prior = USUAL_SHARPNESS * shares[used] / shares[used].sum()
        fitted, loss = _likeliest(values[used], truth, weights, prior)
        if len(used) == 1 or fitted.min() > _LEAST_SHARE * fitted.clamp(min=0).sum():
            blend[used] = fitted.clamp(min=0.1)
            return blend, loss
        del used[int(fitted.argmin())]


def _likeliest(values: Tensor, truth: Tensor, weights: Tensor, usual: Tensor) -> tuple[Tensor, float]:
    """Minimise the cross-entropy by Newton's method.

    As in Platt's scaling, n photos vouch for at most (n + 1) / (n + 2), which keeps the weights finite
    when none of them is wrong.
    """
    members, count, classes = values.shape
    doubt, weights = 1 / (count + 2), weights / weights.mean()
    right = values[:, torch.arange(count), truth]
    target = ((1 - doubt) * right + doubt * (values.sum(2) - right) / (classes - 1)) @ weights

    def loss_at(blend: Tensor) -> float:
        total = torch.tensordot(blend, values, 1).logsumexp(1) @ weights - blend @ target
        return float(total + _PRIOR / 2 * (blend - usual).square().sum())

    blend, loss = usual, loss_at(usual)
    for _ in range(30 if count else 0):
        weighted = values * torch.tensordot(blend, values, 1).softmax(1)
        means = weighted.sum(2)
        gradient = means @ weights - target + _PRIOR * (blend - usual)
        hessian = (weighted * weights[:, None]).flatten(1) @ values.flatten(1).T - (means * weights) @ means.T
        step = torch.linalg.solve(hessian + _PRIOR * torch.eye(members, dtype=hessian.dtype), gradient)
        if gradient @ step < 1e-6:
            break
        while (trial := loss_at(blend - step)) > loss + 1e-9:
            step = step / 2
        blend, loss = blend - step, trial
    return blend, loss
