"""The search for the first NaN."""

import contextlib
from collections.abc import Iterator

from brim._core import detail


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Within it, the first NaN or new infinity raises, and names its operator, module and line. It is slow."""
    previous = detail.set_detects_anomalies(True)
    try:
        yield
    finally:
        detail.set_detects_anomalies(previous)
