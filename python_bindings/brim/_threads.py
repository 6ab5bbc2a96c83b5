"""A limit on kernel threads for each calling thread."""

import contextlib
from collections.abc import Iterator

from brim._core import detail


@contextlib.contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """For a block or a function: the kernels that this thread calls use at most `count` threads."""
    earlier = detail.set_thread_limit(count)
    try:
        yield
    finally:
        detail.set_thread_limit(earlier)
