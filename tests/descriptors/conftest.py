import pytest
import torch
from sklearn.datasets import load_sample_images


@pytest.fixture(scope="session")
def scenes():
    """scikit-learn's two sample photos at half size: (2, 3, 213, 320) uint8."""
    photos = torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2)
    return torch.nn.functional.avg_pool2d(photos.float(), 2).round().byte().contiguous()


@pytest.fixture(scope="session")
def crops(scenes):
    """Eight photos of 45×61."""
    return torch.cat([scenes[..., top : top + 45, 40 + top : 101 + top] for top in (30, 70, 110, 150)])
