"""Makes a trace last only as long as the attributes that it read stay as they were."""

import contextlib
import operator
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from brim import _tree
from brim._core import Tensor, detail

_MISSING = object()
_local = threading.local()


class _Snapshot:
    """A value with what it holds, as it is now."""

    def __init__(self, value: object) -> None:
        self._leaves: list[Any] = []
        self._structure = _tree.flatten(value, self._leaves)
        # `x[i] = v` changes a handle and leaves the object the same.
        self._values = [Tensor(leaf) if isinstance(leaf, Tensor) else leaf.tobytes() for leaf in self._leaves]

    def matches(self, value: object) -> bool:
        leaves: list[Any] = []
        return (
            _tree.flatten(value, leaves) == self._structure
            and all(map(operator.is_, leaves, self._leaves))
            and all(map(_is_unchanged, leaves, self._values))
        )


def _is_unchanged(leaf: Any, seen: Any) -> bool:
    return detail.is_same(leaf, seen) if isinstance(leaf, Tensor) else leaf.tobytes() == seen


def _assume_unchanged(owner: object, name: str) -> None:
    seen = _Snapshot(vars(owner).get(name, _MISSING))
    # The owner may hold the trace, and the garbage collector cannot see through that.
    reference = weakref.ref(owner)
    detail.assume(lambda: (alive := reference()) is None or seen.matches(vars(alive).get(name, _MISSING)))


def note_read(owner: object, name: str) -> None:
    reads = getattr(_local, "reads", None)
    if reads is None or (id(owner), name) in reads:
        return
    # What the traced function itself does to a list or dict, such as logging, is done once and does not count.
    is_container = isinstance(vars(owner).get(name), list | dict | set)
    reads[id(owner), name] = (owner, is_container)
    if not is_container:
        _assume_unchanged(owner, name)


def note_write(owner: object, name: str) -> None:
    """What the function reads back from an attribute that it has set does not depend on the state before the call."""
    reads = getattr(_local, "reads", None)
    if reads is not None:
        reads.setdefault((id(owner), name), (owner, False))


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Goes around a function that is traced."""
    if not detail.is_tracing() or getattr(_local, "reads", None) is not None:
        yield
        return
    _local.reads = {}
    try:
        yield
        for (_, name), (owner, is_container) in list(_local.reads.items()):
            if is_container:
                _assume_unchanged(owner, name)
    finally:
        _local.reads = None
