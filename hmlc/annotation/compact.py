"""Large buffers that are computed with in float32 and saved in float16."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from pcanet_torch._core.model import Model


class Compact(Model):
    """A model that saves the buffers named in `_halved` as float16, if `fit` rounded them to that."""

    _halved: ClassVar[tuple[str, ...]] = ()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key in (prefix + name for name in self._halved):
            if torch.equal(half := destination[key].half(), destination[key]):
                destination[key] = half

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        state.update({key: state[key].float() for name in self._halved if (key := prefix + name) in state})
