"""Sending the rows of a level's nodes to their children."""

import torch
from torch import Tensor

from pcanet_torch._core.backend import kernel

from .coded_data import CodedData
from .codes import FAR, MISSING
from .draws import derive
from .segments import add_by, extreme_by, spread


@kernel(cpu="partition_numba", cuda="partition_triton")
def partition(
    data: CodedData, bag: Tensor, nodes: Tensor, tests: Tensor, subsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Reorder the slots of each node in `bag` so that those that go left come first.

    On the CPU each side keeps its order: the numba search relies on a node's rows rising.
    `tests` are those of `best_thresholds`; on a nominal column, `subsets` say which values go left.
    A node whose column is -1 is not split: its children are empty.

    Returns:
        The children (nodes, 2, 3), and (nodes, 4) int64: the highest code that went left, the lowest that
        went right, the number of missing values, and the weight on the left less that on the right.
    """
    starts, stops, keys = nodes.unbind(1)
    stops = torch.where(tests[:, 0] < 0, starts, stops)
    owners, slots = spread(starts, stops)
    rows, weights = bag[slots].long().unbind(1)
    columns, cuts, missing_left = tests[owners].unbind(1)
    codes = data.codes.at(rows, columns).long()
    missing, left = codes == MISSING, codes <= cuts
    if data.categories:
        left = torch.where(data.nominal[columns], subsets[owners, codes.clamp(0, data.categories - 1)], left)
    left = torch.where(missing, missing_left > 0, left)
    bag[slots] = bag[slots[(owners * 2 + ~left).argsort(stable=True)]]

    middles = starts + add_by(owners, left.long(), len(nodes))
    children = torch.stack([starts, middles, derive(keys, 0), middles, stops, derive(keys, 1)], 1)
    sides = [
        extreme_by(owners, codes.masked_fill(~left, -FAR), len(nodes), "amax", -FAR),
        extreme_by(owners, codes.masked_fill(left | missing, FAR), len(nodes), "amin", FAR),
        add_by(owners, missing.long(), len(nodes)),
        add_by(owners, torch.where(left, weights, -weights), len(nodes)),
    ]
    return children.view(-1, 2, 3), torch.stack(sides, 1)
