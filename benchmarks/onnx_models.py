"""Times imported ONNX models beside ONNX Runtime and OpenVINO, after checking that they agree."""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_networks
import onnxruntime
from contenders import openvino_call
from timing import speed_ratio, time_in_turn

import brim

TOLERANCE = 1e-4  # of the output's range
# A value that rounds to the next code changes all that follows, so the peers differ from each other by as much.
QUANTIZED_TOLERANCE = 0.1
NAMES = (*onnx_networks.NAMES, *onnx_networks.QUANTIZED)
PEERS = ("ONNX Runtime", "OpenVINO")


def measure(name: str, batches: list[int], options: argparse.Namespace) -> list[float]:
    """Prints a row, and returns its ratios."""
    path = onnx_networks.model_file(name, options.folder)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(path, settings)
    net = brim.onnx.load(path)
    net.hybridize()
    tolerance = QUANTIZED_TOLERANCE if name in onnx_networks.QUANTIZED else TOLERANCE

    def time_batch(batch: int) -> dict[str, list[float]]:
        feed = onnx_networks.inputs(name, batch)
        inputs = [brim.tensor(array) for array in feed.values()]
        steps: dict[str, Callable[[], Any]] = {
            "brim": brim.no_grad()(lambda: net(*inputs)),
            "ONNX Runtime": lambda: session.run(None, feed)[0],
            "OpenVINO": openvino_call(path, feed, options.threads),
        }
        ours, *others = (np.asarray(step()) for step in steps.values())
        for peer, theirs in zip(PEERS, others, strict=True):
            if not (error := np.abs(ours - theirs).max() / np.ptp(theirs)) <= tolerance:
                sys.exit(f"{name}: Brim differs from {peer} by {error:.2g} of the output's range")
        return time_in_turn(steps, options.rounds)

    ratios, cells = [], []
    for times in map(time_batch, batches):
        ratios.append(min(speed_ratio(times["brim"], times[peer]) for peer in PEERS))
        cells += [*(f"{1e3 * statistics.median(each):.1f}" for each in times.values()), f"**{ratios[-1]:.2f}**"]
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return ratios


def seconds_to_first_result(name: str, folder: Path, is_brim: bool) -> float:
    path, feed = onnx_networks.model_file(name, folder), onnx_networks.inputs(name, 1)
    start = time.perf_counter()
    brim.load(path)(*feed.values()) if is_brim else onnxruntime.InferenceSession(path).run(None, feed)
    return time.perf_counter() - start


def report_first_results(name: str, options: argparse.Namespace) -> None:
    """Each in a new process."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        turns = [(name, options.folder, is_brim) for is_brim in (True, False) * options.rounds]
        times = [1e3 * pool.apply(seconds_to_first_result, turn) for turn in turns]
    cells = (f"{statistics.median(own):.0f} ({min(own):.0f} to {max(own):.0f})" for own in (times[::2], times[1::2]))
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default all: {', '.join(NAMES)}")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--threads", type=int, default=brim.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default=onnx_networks.CACHE, help="where the ONNX files are kept")
    parser.add_argument("--first", action="store_true", help="time from the file to the first result instead")
    options = parser.parse_args()
    if unknown := set(options.models) - set(NAMES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    if min(options.threads, options.rounds, *options.batches) < 1:
        parser.error("--threads, --rounds and --batches must be at least 1")

    brim.set_num_threads(options.threads)
    print(f"Brim {brim.__version__} on {options.threads} threads, in ms\n")
    if options.first:
        print("| model | Brim | ONNX Runtime |\n| --- | --- | --- |")
        for name in options.models or NAMES:
            report_first_results(name, options)
        return
    print("| model |", *(f"Brim, batch {batch} | {' | '.join(PEERS)} | times as fast |" for batch in options.batches))
    print("|" + " --- |" * (1 + 4 * len(options.batches)))
    rows = [measure(name, options.batches, options) for name in options.models or NAMES]
    print(
        "| geometric mean |",
        *(f"| | | **{statistics.geometric_mean(each):.2f}** |" for each in zip(*rows, strict=True)),
    )


if __name__ == "__main__":
    main()
