"""Finds the weights that another library holds a pointer to, from `.numpy()` or DLPack."""

from __future__ import annotations

import collections
import functools
import gc

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Sharers:
    """It looks through the process's tensors at most once, so use one for a batch of questions."""

    def may_write(self, x: torch.Tensor) -> bool:
        """PyTorch's own views, such as those of a `state_dict()`, do not count."""
        storage = x.untyped_storage()
        if torch._C._storage_Use_Count(storage._cdata) > 2:  # more than `x` and `storage`
            if x.is_cpu and not storage.resizable():  # which `.numpy()` leaves it
                return True
        elif x._use_count() == 1:
            return False
        return gc.get_freeze_count() > 0 or storage._cdata in self._exported  # Freezing hides some.

    @functools.cached_property
    def _exported(self) -> set[int]:
        """The storages of tensors that native code holds, other than as the base of a view.

        That is how a DLPack capsule holds one. A tensor that requires gradients has no capsule.
        """
        tensors = [x for x in gc.get_objects() if type(x) in _PLAIN]
        views = collections.Counter(id(x._base) for x in tensors)
        held = (x for x in tensors if x._use_count() > 1 + views[id(x)] and not x.requires_grad)
        return {torch._C._storage_id(x) for x in held if torch._C._has_storage(x)}
