"""Times contenders in turn, round after round, so that a machine whose speed drifts slows them all alike."""

import fcntl
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Idle threads spin for a while, and would take processor time from the next contender.
PAUSE_SECONDS = 0.1


def seconds_per_call(step: Callable[[], object], calls: int, finish: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    finish()
    return (time.perf_counter() - start) / calls


def time_in_turn(
    steps: Mapping[str, Callable[[], object]],
    rounds: int,
    turn_seconds: float = 0.25,
    finish: Callable[[], object] = lambda: None,
    pause_seconds: float = PAUSE_SECONDS,
) -> dict[str, list[float]]:
    """Each contender's seconds per call in each round. `finish` waits for work that was only queued."""
    calls = {}
    for name, step in steps.items():
        seconds_per_call(step, 2, finish)
        calls[name] = max(2, round(turn_seconds / seconds_per_call(step, 2, finish)))
    times: dict[str, list[float]] = {name: [] for name in steps}
    for index in range(rounds):
        for name in list(steps)[:: -1 if index % 2 else 1]:
            time.sleep(pause_seconds)
            seconds_per_call(steps[name], 1, finish)  # wakes its threads and fills the caches
            times[name].append(seconds_per_call(steps[name], calls[name], finish))
    return times


def speed_ratio(own: list[float], peer: list[float]) -> float:
    """How many times as fast as the peer: the median of the rounds' ratios."""
    return statistics.median(theirs / ours for ours, theirs in zip(own, peer, strict=True))


class Turns:
    """Lets processes get ready side by side, and then be timed one by one. One that dies holds up no other."""

    def __init__(self, folder: Path) -> None:
        self.running, self.untimed = (folder / "running").open("w"), (folder / "untimed").open("w")
        fcntl.flock(self.untimed, fcntl.LOCK_SH)
        fcntl.flock(self.running, fcntl.LOCK_SH)

    @contextmanager
    def alone(self) -> Iterator[None]:
        fcntl.flock(self.running, fcntl.LOCK_EX)
        yield
        self.running.close()

    def wait_for_all(self) -> None:
        """A process that ends frees its memory on the GPU, which stalls the others."""
        fcntl.flock(self.untimed, fcntl.LOCK_EX)
        self.untimed.close()
