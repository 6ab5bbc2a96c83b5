"""Times each model in Brim and in its peers, after checking that they agree, and prints the ratios."""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contenders import WORKLOADS, Case, Step, contenders
from devices import describe, free_cached_memory, is_rehearsal, synchronize
from timing import Turns, seconds_per_call, speed_ratio, time_in_turn

import brim

# Of the largest value, for inference and for training. Adam magnifies the rounding in the smallest gradients.
# TF32 keeps three more bits than bfloat16.
TOLERANCES = {"float32": (1e-4, 5e-3), "bfloat16": (0.15, 0.15), "tf32": (0.15 / 8, 0.15 / 8)}


def first_results(step: Step, is_training: bool) -> Any:
    """The output, or the losses of two steps: the second shows the gradients and the update."""
    if is_training:
        return np.array([float(step()) for _ in range(2)])
    result = step()
    return np.asarray(brim.tensor(result.cpu() if isinstance(result, torch.Tensor) else result, "float32", "cpu"))


def require_agreement(name: str, steps: dict[str, Step], case: Case) -> None:
    is_training = case.workload.loss is not None
    results = {contender: first_results(step, is_training) for contender, step in steps.items()}
    for contender, result in results.items():
        error = np.abs(result - results["torch"]).max() / np.abs(results["torch"]).max()
        if not error <= TOLERANCES[case.precision][is_training]:
            sys.exit(f"{name}: {contender} differs from PyTorch by {error:.2g} of the largest value")


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def step_megabytes(name: str, contender: str, threads: int) -> float:
    """The peak of a new process's resident memory over making the model and three steps, above its level before."""
    use_threads(threads)
    case = Case(WORKLOADS[name], "cpu", threads)
    torch.optim.Adam([torch.zeros(1)])  # imports more of PyTorch
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = resident_megabytes("VmRSS")
    step = contenders(case.workload, "cpu")[contender](case)
    for _ in range(3):
        step()
    return resident_megabytes("VmHWM") - before


def time_on_gpu(steps: dict[str, Step], rounds: int, turns: Turns | None) -> dict[str, list[float]]:
    def warm_up() -> None:
        for step in steps.values():
            seconds_per_call(step, 1 if is_rehearsal("cuda") else 4, synchronize)  # both libraries record graphs

    warm_up()
    free_cached_memory()  # for the other runs
    with turns.alone() if turns else nullcontext():
        warm_up()
        times = time_in_turn(steps, rounds, turn_seconds=0.04, finish=synchronize, pause_seconds=0)
        free_cached_memory()
    return times


def measure(name: str, options: argparse.Namespace, turns: Turns | None) -> dict[str, Any]:
    torch.compiler.reset()  # or after eight models it would run the rest uncompiled
    workload, device = WORKLOADS[name], options.device
    makers = {
        key: make for key, make in contenders(workload, device, options.autocast).items() if key not in options.skip
    }
    case_of = partial(Case, workload, device, options.threads, autocast=options.autocast, tf32=options.tf32)
    case = case_of()
    first_call = seconds_per_call(makers["brim"](case), 1, synchronize)
    steps = {key: make(case) for key, make in makers.items()}
    # Each library draws its own dropout masks.
    has_dropout = any(isinstance(layer, torch.nn.Dropout) for layer in case.network(torch).modules())
    checked = case_of(dropout=False)
    require_agreement(name, {key: make(checked) for key, make in makers.items()} if has_dropout else steps, case)

    times = time_on_gpu(steps, options.rounds, turns) if device == "cuda" else time_in_turn(steps, options.rounds)
    ratios = {key: speed_ratio(times["brim"], times[key]) for key in times if not key.startswith("brim")}
    row = {"ms": {key: 1e3 * statistics.median(own) for key, own in times.items()}, "speed_against": ratios}
    if "brim-eager" in times:
        row["eager"] = {"speed_against_torch": speed_ratio(times["brim-eager"], times["torch"])}
    if options.memory and workload.loss is not None:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            row["megabytes"] = {k: pool.apply(step_megabytes, (name, k, options.threads)) for k in ("brim", "torch")}
    return row if turns else {**row, "first_call_seconds": first_call}


def report(name: str, row: dict[str, Any]) -> None:
    ratios = row["speed_against"]
    fastest = min(ratios, key=ratios.get)
    print(f"\n{name}: {ratios[fastest]:.2f} times as fast as the fastest peer, {fastest}")
    for contender, milliseconds in row["ms"].items():
        notes = [f"Brim is {ratios[contender]:.2f} times as fast"] if contender in ratios else []
        if contender == "brim" and "first_call_seconds" in row:
            notes.append(f"first call {row['first_call_seconds']:.2f} s")
        if contender == "brim-eager":
            notes.append(f"{row['eager']['speed_against_torch']:.2f} times as fast as eager PyTorch")
        if contender in row.get("megabytes", ()):
            notes.append(f"{row['megabytes'][contender]:.0f} MB")
        print(f"  {contender:20}{milliseconds:10.3f} ms   {', '.join(notes)}", flush=True)


def report_small_add(rounds: int) -> None:
    a, b, c, d = brim.rand(4, 4), brim.rand(4, 4), torch.rand(4, 4), torch.rand(4, 4)

    def add_often(x: Any, y: Any) -> None:
        for _ in range(1000):
            x + y

    ours, theirs = time_in_turn({"brim": lambda: add_often(a, b), "torch": lambda: add_often(c, d)}, rounds).values()
    print(
        f"\nan eager 4x4 add: {1e3 * statistics.median(ours):.2f} us, "
        f"{1 / speed_ratio(ours, theirs):.2f} of PyTorch's {1e3 * statistics.median(theirs):.2f} us"
    )


def use_threads(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])  # JAX has no other limit
    brim.set_num_threads(count)
    torch.set_num_threads(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    optional = ["brim-eager", "torch-channels-last", "torch-compile", "onnxruntime", "openvino", "jax"]
    parser.add_argument("--skip", nargs="+", default=[], choices=optional, help="contenders to leave out")
    parser.add_argument("--autocast", action="store_true", help="on the CPU, with products in bfloat16")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, in float32 with TF32 and not in bfloat16")
    parser.add_argument("--turns", type=Path, help="a folder, shared with other runs that get ready at the same time")
    parser.add_argument("--memory", action="store_true", help="also measure the peak memory of each training step")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    if options.tf32 and options.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    if options.turns and len(options.workloads) != 1:
        parser.error("--turns takes one workload")
    if options.autocast and (options.memory or options.device != "cpu"):
        parser.error("--autocast goes with neither --memory nor a GPU, which computes in bfloat16 anyway")
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    turns = Turns(options.turns) if options.turns else None
    use_threads(options.threads)
    if options.tf32:
        brim.cuda.set_allow_tf32(True)
        torch.set_float32_matmul_precision("high")  # its convolutions use TF32 anyway
    print(f"Brim {brim.__version__} and PyTorch {torch.__version__} on {describe(options.device)}")
    if options.device == "cpu" and not options.workloads:
        report_small_add(options.rounds)
    rows = {}
    for name in options.workloads or WORKLOADS:
        rows[name] = measure(name, options, turns)
        report(name + " with TF32" * options.tf32, rows[name])
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
    if turns:
        turns.wait_for_all()


if __name__ == "__main__":
    main()
