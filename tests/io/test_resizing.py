import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from pcanet_torch import PCANet
from pcanet_torch._io.images.resizing import shrink_axis, stretch


def pillows(plane, size):
    resized = Image.fromarray(plane.numpy()).resize(size[::-1], Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized))


@pytest.mark.parametrize("shape", [(97, 211), (1, 5), (700, 40)])
def test_stretching_follows_pillow(shape, device):
    plane = torch.randint(0, 256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for size in (128, 128), (1, 7), (50, 211):
        found = stretch(plane[None, None].to(device), size)[0, 0].cpu()
        torch.testing.assert_close(found, pillows(plane / 255, size), atol=3e-5, rtol=0)


@pytest.mark.parametrize("length", [1, 7, 30])
def test_shrinking_by_a_large_factor_follows_pillow(length):
    plane = torch.rand(3001, 4, generator=torch.Generator().manual_seed(0))
    expected = pillows(plane, (length, 4))
    torch.testing.assert_close(shrink_axis(plane[None, None], 2, length)[0, 0], expected)
    torch.testing.assert_close(shrink_axis(plane.T[None, None], 3, length)[0, 0], expected.T)


def test_cuda_is_never_asked_to_shrink_more_than_it_can():
    class SharedMemoryLimit(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if "_upsample_bilinear2d_aa" in str(operator):
                factors.extend(old / new for old, new in zip(args[0].shape[2:], args[1], strict=True))
            return operator(*args, **kwargs or {})

    factors = []
    with FakeTensorMode(), SharedMemoryLimit():
        small = PCANet.preset_transform("mnist")(torch.empty(1, 1, 3000, 4000, device="cuda"))
    assert small.is_cuda and small.shape == (1, 1, 28, 28) and max(factors) < 94
