"""Times pad beside a plain copy, NumPy and PyTorch, after checking that they agree."""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from devices import describe, is_rehearsal, peer_device, synchronize, to_brim, to_torch
from timing import speed_ratio, time_in_turn

import brim
import brim.nn.functional as F

Contenders = dict[str, Callable[[], Any]]
Times = dict[str, list[float]]

NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
GPU_BATCH_FACTOR = 8


@dataclass
class Workload:
    shape: tuple[int, ...]
    dtype: str
    width: int | tuple[int, ...]  # one, or in the order of PyTorch's list
    channels_last: bool = False
    device: str = "cpu"

    def __str__(self) -> str:
        layout = ", channels-last" if self.channels_last else ""
        return f"{'x'.join(map(str, self.shape))} {self.dtype}{layout}, width {self.width}"

    def on(self, device: str) -> "Workload":
        if is_rehearsal(device):
            shape = (2, min(self.shape[1], 8), *(min(size, 4 * max(self.widths())) for size in self.shape[2:]))
            return replace(self, shape=shape, device=device)
        batch = self.shape[0] * (GPU_BATCH_FACTOR if device == "cuda" else 1)
        return replace(self, shape=(batch, *self.shape[1:]), device=device)

    def sample(self, is_padded: bool = False) -> torch.Tensor:
        """Small whole numbers, so that every library's sums are exact."""
        shape = [size + is_padded * sum(pair) for size, pair in zip(self.shape, self.pairs(), strict=True)]
        data = torch.randint(0, 4, shape, dtype=torch.uint8, device=peer_device(self.device))
        data = data.to(getattr(torch, self.dtype))
        return data.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else data

    def widths(self) -> list[int]:
        return [self.width] * (2 * (len(self.shape) - 2)) if isinstance(self.width, int) else list(self.width)

    def pairs(self) -> list[tuple[int, int]]:
        widths = self.widths()
        return [(0, 0), (0, 0), *reversed(list(zip(widths[::2], widths[1::2], strict=True)))]


WORKLOADS = [
    Workload((32, 64, 56, 56), "float32", 1),
    Workload((32, 64, 56, 56), "bfloat16", 1, channels_last=True),
    Workload((128, 512, 7, 7), "float32", 1),
    Workload((64, 3, 224, 224), "uint8", 4, channels_last=True),
    Workload((2, 16, 64, 64, 64), "float16", 2),
    Workload((32, 1, 160000), "float32", 512),
]


def take_turns(contenders: Contenders, rounds: int) -> Times:
    """The turns are short, because the calls are."""
    return time_in_turn(contenders, rounds, turn_seconds=0.03, pause_seconds=0.005, finish=synchronize)


def ratio(times: Times, name: str, base: str) -> float:
    """The time of `name` in multiples of that of `base`."""
    return speed_ratio(times[base], times[name])


def as_numpy(x: torch.Tensor) -> Any:
    """NumPy has no bfloat16, and moves 16-bit integers instead."""
    return (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).numpy()


def plain_copies(x: torch.Tensor, y: torch.Tensor, device: str) -> Contenders:
    """Each reads and writes as many bytes in all as reading `x` and writing `y`, with no allocation.

    Which of a vector loop and `memcpy` is faster depends on the processor and the size.
    """
    source = torch.ones((x.nbytes + y.nbytes) // 8, dtype=torch.float32, device=x.device)
    target = torch.zeros_like(source)
    if device == "cuda":
        return {"memcpy": partial(target.copy_, source)}
    threads = torch.get_num_threads()
    parts = zip(target.chunk(threads), source.chunk(threads), strict=True)
    own, *others = (partial(np.copyto, to.numpy(), part.numpy()) for to, part in parts)
    pool = ThreadPoolExecutor(threads)

    def memcpy() -> None:
        pending = [pool.submit(copy) for copy in others]
        own()
        wait(pending)

    return {"loop": partial(target.copy_, source), "memcpy": memcpy}


def forward_contenders(workload: Workload, mode: str) -> Contenders:
    x, widths = workload.sample(), workload.widths()
    contenders: Contenders = {
        "Brim": partial(F.pad, to_brim(x, workload.device), widths, mode),
        "PyTorch": partial(torch.nn.functional.pad, x, widths, mode),
    }
    y = contenders["PyTorch"]()
    assert torch.equal(to_torch(contenders["Brim"]()), y.cpu())
    if workload.device == "cpu":
        array, pairs = as_numpy(x), workload.pairs()
        if workload.channels_last:  # NumPy's way to say so
            array, pairs = np.moveaxis(array, 1, -1), [*pairs[1:], (0, 0)]
        contenders["NumPy"] = partial(np.pad, array, pairs, NUMPY_MODES[mode])
        assert np.array_equal(contenders["NumPy"](), as_numpy(y.movedim(1, -1) if workload.channels_last else y))
    return contenders | plain_copies(x, y, workload.device)


def backward_contenders(workload: Workload, mode: str) -> Contenders:
    x, incoming = workload.sample(), workload.sample(is_padded=True)
    ours, theirs = brim.tensor(to_brim(x, workload.device), requires_grad=True), x.clone().requires_grad_()
    our_y, their_y = F.pad(ours, workload.widths(), mode), torch.nn.functional.pad(theirs, workload.widths(), mode)
    contenders: Contenders = {
        "Brim": partial(brim.grad, [our_y], [ours], [to_brim(incoming, workload.device)], retain_graph=True),
        "PyTorch": partial(torch.autograd.grad, [their_y], [theirs], [incoming], retain_graph=True),
    }
    assert torch.equal(to_torch(contenders["Brim"]()[0]), contenders["PyTorch"]()[0].cpu())
    return contenders | plain_copies(x, incoming, workload.device)


def report_copying(
    title: str, contenders_of: Callable[[Workload, str], Contenders], workloads: list[Workload], rounds: int
) -> None:
    print(f"\n{title}, in copies: Brim / its peers\n\n| input | copy, ms | {' | '.join(NUMPY_MODES)} |")
    print("| --- " * (2 + len(NUMPY_MODES)) + "|")
    ours, against_peers = [], []
    for workload in workloads:
        cells = []
        for mode in NUMPY_MODES:
            times = take_turns(contenders_of(workload, mode), rounds)
            copies = [times.pop(name) for name in ("loop", "memcpy") if name in times]
            times["copy"] = list(map(min, zip(*copies, strict=True)))
            peers = [name for name in times if name not in ("Brim", "copy")]
            cells.append(" / ".join(f"{ratio(times, name, 'copy'):.2f}" for name in ("Brim", *peers)))
            against_peers += [ratio(times, "Brim", name) for name in peers]
            # The gradient of a constant pad is a view, whose cost of about 0 would swamp a geometric mean.
            if contenders_of is forward_contenders or mode != "constant":
                ours.append(ratio(times, "Brim", "copy"))
        print(f"| {workload} | {1e3 * statistics.median(times['copy']):.3f} | {' | '.join(cells)} |", flush=True)
    print(f"\n{title}: geometric mean {statistics.geometric_mean(ours):.2f} copies, worst {max(ours):.2f}", end="; ")
    print(f"at most {max(against_peers):.2f} of a peer's time")


def random_workload(chance: random.Random) -> Workload:
    """Of 2 to 8 MB, with rows of 3 to 300 and borders of up to 12, each shorter than its axis."""
    axes, dtype = chance.randint(1, 3), chance.choice(["uint8", "float16", "float32", "float64"])
    sizes = [round(3 * (limit / 3) ** chance.random()) for limit in (24, 48, 300)[-axes:]]
    widths = tuple(chance.randint(0, min(size - 1, chance.choice([2, 12]))) for size in sizes[::-1] for _ in range(2))
    channels = chance.choice([1, 3, 16])
    sample_bytes = channels * math.prod(sizes) * getattr(torch, dtype).itemsize
    batch = math.ceil(chance.uniform(2e6, 8e6) / sample_bytes)
    return Workload((batch, channels, *sizes), dtype, widths, channels_last=chance.random() < 0.3)


def report_sweep(rounds: int) -> None:
    chance = random.Random(0)
    rows: list[tuple[float, float, str]] = []
    while len(rows) < 100:
        workload, mode = random_workload(chance), chance.choice(list(NUMPY_MODES))
        if not any(workload.widths()):
            continue
        contenders = forward_contenders(workload, mode)
        times = time_in_turn(contenders, rounds, turn_seconds=0.003, pause_seconds=0)
        times["copy"] = list(map(min, times["loop"], times["memcpy"]))
        against_peers = max(ratio(times, "Brim", peer) for peer in ("PyTorch", "NumPy"))
        rows.append((ratio(times, "Brim", "copy"), against_peers, f"{workload}, {mode}"))
    rows.sort(reverse=True)
    print(
        f"\n100 random pads: {sum(row[0] <= 1.5 for row in rows)} within 1.5 copies, median {rows[50][0]:.2f}", end="; "
    )
    print(f"at most {max(row[1] for row in rows):.2f} of a peer's time. The slowest:")
    for copies, _, name in rows[:5]:
        print(f"  {copies:.2f}  {name}")


def report_statistics(rounds: int) -> None:
    print("\n2048x2048 float32, width 8\n\n| mode | Brim, ms | NumPy, ms | times as fast |\n| --- | --- | --- | --- |")
    array = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    for mode in ("maximum", "mean", "median"):
        contenders: Contenders = {
            "Brim": partial(brim.pad, brim.tensor(array), 8, mode),
            "NumPy": partial(np.pad, array, 8, mode),
        }
        np.testing.assert_allclose(contenders["Brim"]().numpy(), contenders["NumPy"](), rtol=0, atol=1e-6)
        times = take_turns(contenders, rounds)
        milliseconds = " | ".join(f"{1e3 * statistics.median(times[name]):.1f}" for name in contenders)
        print(f"| {mode} | {milliseconds} | {ratio(times, 'NumPy', 'Brim'):.1f} |", flush=True)


def report_small(rounds: int) -> None:
    calls = 500

    def repeat(pad: Callable[..., Any], x: Any) -> None:
        for _ in range(calls):
            pad(x, (1, 1, 1, 1), "reflect")

    x = torch.randn(1, 3, 8, 8)
    ours, pad = brim.from_dlpack(x), torch.nn.functional.pad
    assert torch.equal(torch.from_dlpack(F.pad(ours, (1, 1, 1, 1), "reflect")), pad(x, (1, 1, 1, 1), "reflect"))
    times = take_turns({"Brim": partial(repeat, F.pad, ours), "PyTorch": partial(repeat, pad, x)}, rounds)
    each = ", ".join(f"{name} {1e6 * statistics.median(times[name]) / calls:.2f} us" for name in times)
    print(f"\n1x3x8x8 float32, reflect, width 1: {each}; {ratio(times, 'Brim', 'PyTorch'):.2f} of PyTorch's time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["forward", "backward", "sweep", "statistics", "small"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=brim.get_num_threads())
    arguments = parser.parse_args()
    workloads = [workload.on(arguments.device) for workload in WORKLOADS]
    floating = [workload for workload in workloads if "float" in workload.dtype]
    parts: dict[str, Callable[[int], None]] = {
        "forward": partial(report_copying, "Forward", forward_contenders, workloads),
        "backward": partial(report_copying, "Backward", backward_contenders, floating),
    }
    brim.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    if arguments.device == "cpu":
        parts |= {"sweep": report_sweep, "statistics": report_statistics, "small": report_small}
    print(f"{describe(arguments.device)}; the peers are PyTorch {torch.__version__} and NumPy {np.__version__}")
    if unknown := set(arguments.only or ()) - set(parts):
        parser.error(f"{', '.join(sorted(unknown))} is measured on the CPU only")
    for part in arguments.only or parts:
        parts[part](arguments.rounds)


if __name__ == "__main__":
    main()
