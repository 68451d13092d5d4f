"""Sparse features, which the solvers read as they do a dense matrix."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._core.backend import kernel
from .._core.memory import join

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BAND = 1024  # columns whose products the Gram matrix's twin adds up in 16 bits
_MOST_NONZERO = 0.15  # of the values. With more, dense products of bytes are about as quick


class SparseRows:
    """A CSR matrix on the host. Indexing it by `[rows, columns]` gives a dense tensor.

    `matrix` is anything sparse of SciPy's or torch's. Its memory is shared if it is sorted CSR already.
    """

    device, ndim = torch.device("cpu"), 2

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import csr_array

        if isinstance(matrix, Tensor):
            rows = matrix.detach().cpu().to_sparse_csr()
            rows = (
                rows.float() if rows.dtype in (torch.float16, torch.bfloat16) else rows
            )  # SciPy has neither
            parts = rows.values().numpy(), rows.col_indices().numpy(), rows.crow_indices().numpy()
            matrix = csr_array(parts, shape=rows.shape)
        self.csr = csr_array(matrix)
        if self.csr.dtype.kind not in "buif":
            raise TypeError(f"expected a sparse matrix of real numbers, got one of {self.csr.dtype}")
        self.csr.check_format()  # the kernels trust the column numbers
        if not self.csr.has_canonical_format:
            self.csr = self.csr.copy()
            self.csr.sum_duplicates()
        data = self.csr.data
        if data.dtype != np.uint8 and ((data >= 0) & (data <= 255)).all() and not (data % 1).any():
            self.csr.data = data.astype(np.uint8)
        self.shape, self.dtype = self.csr.shape, torch.from_numpy(np.empty(0, self.csr.dtype)).dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: tuple[Tensor | slice, slice]) -> Tensor:
        rows, columns = index
        picked = (
            self.csr[rows, columns]
            if isinstance(rows, slice)
            else self.csr[rows.numpy(force=True)][:, columns]
        )
        return torch.from_numpy(picked.toarray())

    def numel(self) -> int:
        """Return how many values the dense matrix has."""
        return self.shape[0] * self.shape[1]


Matrix = Tensor | SparseRows


def is_sparse(values: object) -> bool:
    """Return whether `values` is a sparse matrix of SciPy's or torch's."""
    return values.layout != torch.strided if isinstance(values, Tensor) else hasattr(values, "tocsr")


def gains_from_compression(values: Tensor, room: int) -> bool:
    """Return whether some of these dense bytes suit the sparse twins, and a copy would fit in `room`."""
    sample = values[:: len(values) // 64 + 1]
    share = int(sample.count_nonzero()) / sample.numel()
    if share > _MOST_NONZERO or 5 * share * values.numel() > room:
        return False
    return all(band.float().square().sum(1).max() < 1 << 16 for band in sample.split(BAND, 1))


def stack_rows(parts: Iterable[Tensor]) -> "csr_array":
    """Return dense `parts` one under another as SciPy's CSR, without holding the whole twice."""
    from scipy.sparse import csr_array

    data, columns, lengths = [], [], [np.zeros(1, np.int64)]
    remaining = map(compressed, parts)
    # Small arrays would not give their memory back when they are freed, so they are joined as they come.
    while some := list(islice(remaining, 32)):
        data.append(join([torch.from_numpy(part.data) for part in some]))
        columns.append(join([torch.from_numpy(part.indices) for part in some]))
        lengths += [np.diff(part.indptr) for part in some]
        width = some[0].shape[1]
        some.clear()
    starts = np.concatenate(lengths).cumsum()
    starts = starts.astype(np.int32) if starts[-1] < 1 << 31 else starts
    return csr_array((join(data).numpy(), join(columns).numpy(), starts), (len(starts) - 1, width))


@kernel(cpu="sparse_numba", least=1 << 18)
def compressed(values: Tensor) -> "csr_array":
    """Return a dense matrix as SciPy's CSR, on the host."""
    from scipy.sparse import csr_array

    return csr_array(values.numpy(force=True))
