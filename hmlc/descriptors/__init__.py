"""Image descriptors as batched torch modules."""

from typing import TYPE_CHECKING

from pcanet_torch._core.lazy import lazy_exports

if TYPE_CHECKING:
    from .bag_of_words import BagOfWords as BagOfWords
    from .descriptor import describe_all as describe_all
    from .fisher import FisherVector as FisherVector
    from .gist import GIST as GIST
    from .histograms import LBP as LBP
    from .histograms import HSVHistogram as HSVHistogram
    from .histograms import RGBHistogram as RGBHistogram
    from .keypoints import DenseGrid as DenseGrid
    from .keypoints import HarrisLaplace as HarrisLaplace
    from .kmeans import KMeans as KMeans
    from .networks import ModuleDescriptor as ModuleDescriptor
    from .networks import PCANetDescriptor as PCANetDescriptor
    from .sift import SIFT as SIFT

__all__, __getattr__, __dir__ = lazy_exports(__name__)
