"""PCANet and the linear SVM as scikit-learn estimators. Arrays go in and come out; `device` does the work."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .pcanet.network import PCANet, Size
from .svm.classifier import LinearSVM, finite_scores

__all__ = ["LinearSVMClassifier", "PCANetTransformer"]


class PCANetTransformer(TransformerMixin, BaseEstimator):
    """`PCANet`, whose parameters these are, for images (N, C, H, W), (N, H, W) or flattened to (N, D).

    Args:
        image_shape: (H, W) or (C, H, W) of the image in each row of a flat X. Failing that, a square.

    Without `normalize`, `transform` gives the counts as narrow integers. The fitted module is `net_`.
    """

    def __init__(
        self,
        image_shape: Sequence[int] | None = None,
        *,
        filters: int | Sequence[int] = (10, 8),
        kernel_size: Size | Sequence[Size] = 7,
        block_size: Size = (20, 10),
        block_overlap: float = 0.0,
        per_channel: bool = True,
        pyramid: Sequence[int] | None = None,
        normalize: str | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.image_shape = image_shape
        self.filters = filters
        self.kernel_size = kernel_size
        self.block_size = block_size
        self.block_overlap = block_overlap
        self.per_channel = per_channel
        self.pyramid = pyramid
        self.normalize = normalize
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        images = self._images(X, reset=True)
        settings = module_settings(self, without="image_shape")
        self.net_: PCANet = PCANet(images.shape[1], **settings).to(self.device).fit(images)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        if not hasattr(self, "net_"):
            return self.fit(X)
        self.net_.partial_fit(self._images(X, reset=False))
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self, "net_")
        features = self.net_.transform if self.net_.normalize else self.net_.counts
        return features(self._images(X, reset=False)).cpu().numpy()

    def _images(self, X: Any, reset: bool) -> NDArray[Any]:
        images = validate_data(self, on_host(X), reset=reset, allow_nd=True)
        if images.ndim == 2:
            shape = self.image_shape or (math.isqrt(images.shape[1]),) * 2
            try:
                images = images.reshape(len(images), *shape)
            except ValueError:
                raise ValueError(
                    f"rows of {images.shape[1]} values are not images of {'×'.join(map(str, shape))}: "
                    "set image_shape, or pass X as (N, C, H, W)"
                ) from None
        return images[:, None] if images.ndim == 3 else images

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class LinearSVMClassifier(ClassifierMixin, BaseEstimator):
    """`LinearSVM`, whose parameters these are, for dense X. The fitted module is `svm_`."""

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = False,
        tol: float = 1e-6,
        max_iter: int = 1000,
        compact: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.compact = compact
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, on_host(X), on_host(y), ensure_all_finite=False)  # the module checks that
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        self.svm_ = LinearSVM(**module_settings(self)).to(self.device).fit(X, codes)
        self.classes_, self.n_iter_ = classes, self.svm_.n_iter_
        return self

    @property
    def coef_(self) -> NDArray[np.float32]:
        """(classes, features), or with two classes the one row of the second."""
        return self.svm_.coef_[int(len(self.classes_) == 2) :].cpu().numpy()

    @property
    def intercept_(self) -> NDArray[np.float32]:
        return self.svm_.bias[int(len(self.classes_) == 2) :].cpu().numpy()

    def decision_function(self, X: Any) -> NDArray[np.float32]:
        """(N, classes), or with two classes (N,) for the second."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def _scores(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self, "svm_")
        X = validate_data(self, on_host(X), reset=False, ensure_all_finite=False)
        return finite_scores(self.svm_(X).cpu()).numpy()


def module_settings(estimator: BaseEstimator, without: str = "") -> dict[str, Any]:
    """The parameters that an estimator hands on to its module."""
    return {name: value for name, value in estimator.get_params().items() if name not in ("device", without)}


def on_host(values: Any) -> Any:
    """A dense tensor as an array, which scikit-learn's checks can read. Anything else as it is."""
    dense = isinstance(values, torch.Tensor) and values.layout == torch.strided
    return values.numpy(force=True) if dense else values
