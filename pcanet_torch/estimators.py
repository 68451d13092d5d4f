"""PCANet and the linear SVM as scikit-learn estimators. Arrays go in and come out; `device` does the work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._core.arrays import Array, ArrayLike, DeviceLike
from .pcanet.network import PCANet
from .pcanet.sizes import Size
from .svm.classifier import LinearSVM, finite_scores
from .svm.targets import ClassWeight, refuse_measurements, weights_of_classes

__all__ = ["LinearSVMClassifier", "PCANetTransformer"]


@dataclass(eq=False, repr=False)
class PCANetTransformer(TransformerMixin, BaseEstimator):
    """`PCANet` as a transformer of images `(N, C, H, W)`, `(N, H, W)` or flattened to `(N, D)`.

    Args:
        image_shape: `(H, W)` or `(C, H, W)` of the image in each row of a flat X. Failing that, a square.
        filters: How many each stage has. The last stage's are the hash bits.
        kernel_size: Odd: an int, `(rows, columns)`, or a list with one of those per stage.
        block_size: The histogram blocks, an int or `(rows, columns)`.
        block_overlap: The share of a block that the next one covers, in [0, 1).
        per_channel: One network per channel, rather than first filters that span the channels.
        pyramid: Cells a side at each level of a spatial pyramid, such as `(4, 2, 1)`.
        normalize: None for counts as narrow integers, "sqrt" for their roots, or "l2" for unit rows.
        random_filters: Draw Gaussian filters, as the paper's baseline RandNet does.
        seed: Decides the random filters.
        device: Where the work is done.

    Attributes:
        net_: The fitted `PCANet`.
        n_features_in_: The length of X's second axis.

    Example:
        >>> transformer = PCANetTransformer(filters=(4, 4), kernel_size=3, block_size=4)
        >>> transformer.fit_transform(torch.rand(5, 64)).shape
        (5, 256)
    """

    image_shape: Sequence[int] | None = None
    _: KW_ONLY
    filters: int | Sequence[int] = (10, 8)
    kernel_size: Size | Sequence[Size] = 7
    block_size: Size = (20, 10)
    block_overlap: float = 0.0
    per_channel: bool = True
    pyramid: Sequence[int] | None = None
    normalize: str | None = None
    random_filters: bool = False
    seed: int = 0
    device: DeviceLike = "cpu"

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the filters from the images X. The labels y are not used."""
        images = self._images(X, reset=True)
        settings = module_settings(self, without="image_shape")
        self.net_: PCANet = PCANet(images.shape[1], **settings).to(self.device).fit(images)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add the images X to those learnt from so far, as `PCANet.partial_fit` does. y is not used."""
        if not hasattr(self, "net_"):
            return self.fit(X)
        self.net_.partial_fit(self._images(X, reset=False))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return a row of features for each image of X."""
        check_is_fitted(self, "net_")
        features = self.net_.transform if self.net_.normalize else self.net_.counts
        return features(self._images(X, reset=False)).cpu().numpy()

    def _images(self, X: ArrayLike, reset: bool) -> Array:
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


@dataclass(eq=False, repr=False)
class LinearSVMClassifier(ClassifierMixin, BaseEstimator):
    """`LinearSVM` as a classifier of dense or sparse X, in the place of `LinearSVC`.

    Args:
        C: The cost of a margin error. Lower values regularise more.
        fit_intercept: Learn an intercept. The PCANet paper has none.
        class_weight: A weight for the rows of each class, as `{label: weight}`, or "balanced".
        tol: `fit` ends when each class's duality gap is below this share of its objective.
        max_iter: The most Newton steps.
        compact: Keep the weights in float16 with a scale per class, at half the memory.
        device: Where the work is done.

    Attributes:
        svm_: The fitted `LinearSVM`, whose labels are places in `classes_`.
        classes_: The sorted labels.
        n_iter_: The Newton steps taken.
        n_features_in_: The columns of X.

    Example:
        >>> LinearSVMClassifier().fit([[1], [2], [7], [8]], list("aabb")).predict([[0], [9]]).tolist()
        ['a', 'b']
    """

    C: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    tol: float = 1e-6
    max_iter: int = 1000
    compact: bool = False
    device: DeviceLike = "cpu"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from X `(N, D)` and labels y `(N,)`, where a row of `sample_weight` 2 counts as two."""
        # The module checks that values are finite.
        X, y = validate_data(self, on_host(X), on_host(y), accept_sparse="csr", ensure_all_finite=False)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        refuse_measurements(classes, len(codes))
        settings = module_settings(self)
        if isinstance(self.class_weight, Mapping):
            settings["class_weight"] = dict(enumerate(weights_of_classes(self.class_weight, classes)))
        self.svm_: LinearSVM = LinearSVM(**settings).to(self.device).fit(X, codes, sample_weight)
        self.classes_, self.n_iter_ = classes, self.svm_.n_iter_
        return self

    @property
    def coef_(self) -> Array:
        """The weights, `(classes, D)`, or with two classes the one row of the second."""
        return self.svm_.coef_[int(len(self.classes_) == 2) :].cpu().numpy()

    @property
    def intercept_(self) -> Array:
        """The intercept of each row of `coef_`."""
        return self.svm_.intercept_[int(len(self.classes_) == 2) :].cpu().numpy()

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the decision values of X: `(N, classes)`, or with two classes `(N,)` for the second."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the label of each row of X."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def _scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "svm_")
        X = validate_data(self, on_host(X), reset=False, accept_sparse="csr", ensure_all_finite=False)
        return finite_scores(self.svm_(X).cpu()).numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def module_settings(estimator: BaseEstimator, without: str = "") -> dict[str, Any]:
    """Return the parameters that an estimator hands on to its module."""
    return {name: value for name, value in estimator.get_params().items() if name not in ("device", without)}


def on_host(values: Any) -> Any:
    """Return a dense tensor as an array, which scikit-learn's checks can read, and anything else as it is."""
    dense = isinstance(values, torch.Tensor) and values.layout == torch.strided
    return values.numpy(force=True) if dense else values
