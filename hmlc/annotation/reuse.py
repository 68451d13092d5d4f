"""Codebooks and principal components from the cache, learnt for much the same photos."""

from collections.abc import Sequence

from safetensors.torch import load, save
from torch import Tensor, nn

from pcanet_torch._core import ranks
from pcanet_torch._core.modelfile import from_json_tensor, json_tensor

from .cache import Cache, digest
from .intake import CheckedPhoto

_MOST_TRIED = 8
_LEAST_OVERLAP = 0.8  # the share of the photos that a state was learnt from which must still be there


class FittedStore:
    """Keeps modules' states for these training `photos`, and for later ones up to `growth` times as many."""

    def __init__(self, cache: Cache, photos: Sequence[CheckedPhoto], growth: float) -> None:
        self._cache, self._keys, self._growth = cache, {photo.key for photo in photos}, growth
        self._own = digest(*sorted(self._keys))

    def restore(self, module: nn.Module, section: str) -> bool:
        """Load a state that suits the photos, and return whether every rank found the same one."""
        found, state = None, {}
        for key in self._own, *self._cache.newest(section, _MOST_TRIED):
            if entry := self._cache.get(section, key):
                state = load(entry)
                sample, total = from_json_tensor(state.pop("origin"))
                overlap = sum(photo in self._keys for photo in sample) / len(sample)
                if overlap >= _LEAST_OVERLAP and self._growth * total >= len(self._keys):
                    found = key
                    break
        if len(set(ranks.gather(found))) > 1 or found is None:
            return False
        module.load_state_dict(state)
        return True

    def keep(self, module: nn.Module, section: str, sample: Sequence[CheckedPhoto]) -> None:
        """Keep the state that `module` has learnt from `sample`."""
        if self._cache.writable:
            origin = json_tensor([[photo.key for photo in sample], len(self._keys)])
            self._cache.put(section, self._own, state_bytes(module, origin=origin))


def state_bytes(module: nn.Module, **more: Tensor) -> bytes:
    """Return a module's state, and `more` tensors, in safetensors' format."""
    state = module.state_dict() | more
    return save({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in state.items()})
