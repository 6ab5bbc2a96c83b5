"""Times one training step of the Fashion-MNIST model in Brim and in PyTorch, after checking that they agree.

A step is forward, cross-entropy, backward and Adam on 128 images in float32. The contenders take turns, round after
round, so a machine whose speed drifts slows them all alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

Tensors = dict[str, torch.Tensor]

CHECKED_STEPS = 3
# float32 sums in another order can flip a ReLU or a maximum, and Adam magnifies the smallest gradients.
TOLERANCE = 5e-3
# Idle OpenMP threads spin for a while, and would take processor time from the next contender.
PAUSE_SECONDS = 0.2


def make_net(dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10)]
    return nn.Sequential(*layers, *head)


class TorchTraining:
    def __init__(self, folder: Path, layout: torch.memory_format, dropout: float) -> None:
        self.net = make_net(dropout)
        self.net.load_state_dict(load_file(folder / "weights.safetensors"))
        for parameter in self.net.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=layout)
        self.adam = torch.optim.Adam(self.net.parameters(), lr=2e-3)
        batch = load_file(folder / "batch.safetensors")
        self.images = batch["images"].to(memory_format=layout)
        self.labels = batch["labels"]

    def step(self) -> float:
        self.adam.zero_grad()
        loss = nn.functional.cross_entropy(self.net(self.images), self.labels)
        torch.autograd.backward(loss)
        self.adam.step()
        return loss.item()

    def results(self) -> Tensors:
        """The first step's gradients, and the losses of several steps."""
        losses = [self.step()]
        gradients = {name: p.grad.clone() for name, p in self.net.named_parameters() if p.grad is not None}
        losses += [self.step() for _ in range(CHECKED_STEPS - 1)]
        return gradients | {"losses": torch.tensor(losses)}

    def times(self, steps: int) -> list[float]:
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            self.step()
            seconds.append(time.perf_counter() - start)
        return seconds


class BrimTraining:
    """Talks to fashion_train.cpp."""

    def __init__(self, process: subprocess.Popen[str], folder: Path) -> None:
        self.process = process
        self.folder = folder

    def request(self, line: str) -> str:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() or sys.exit(f"Brim's benchmark program stopped at '{line}'")

    def results(self, mode: str) -> Tensors:
        self.request(f"check {mode} {CHECKED_STEPS}")
        return load_file(self.folder / f"{mode}.safetensors")

    def times(self, mode: str, steps: int) -> list[float]:
        return [float(word) for word in self.request(f"time {mode} {steps}").split()]


def require_agreement(contender: str, actual: Tensors, expected: Tensors) -> None:
    # The exact gradient of a bias before batch normalisation is 0, so what is computed for it is rounding noise.
    noise = 1e-5
    for name, wanted in expected.items():
        error, size = float((actual[name] - wanted).norm()), float(wanted.norm())
        if not error <= TOLERANCE * size + noise:
            sys.exit(f"{contender} differs from PyTorch eager in {name}: by {error:.3g}, where the norm is {size:.3g}")


def time_in_turn(
    contenders: dict[str, Callable[[int], list[float]]], rounds: int, steps: int
) -> dict[str, list[float]]:
    """Each contender's median step in each round."""
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    for times in contenders.values():
        times(3)
    for index in range(rounds):
        for name in list(contenders)[:: -1 if index % 2 else 1]:
            time.sleep(PAUSE_SECONDS)
            medians[name].append(statistics.median(contenders[name](steps)))
    return medians


def report(medians: dict[str, list[float]]) -> None:
    peers = [name for name in medians if name.startswith("PyTorch")]
    print(f"{'':22}{'ms per step':>12}{'range':>16}" + "".join(f"{'speed / ' + peer:>32}" for peer in peers))
    for name, own in medians.items():
        ratios = [statistics.median(a / b for a, b in zip(medians[peer], own, strict=True)) for peer in peers]
        spread = f"{1e3 * min(own):.1f}-{1e3 * max(own):.1f}"
        print(f"{name:22}{1e3 * statistics.median(own):12.1f}{spread:>16}" + "".join(f"{r:32.2f}" for r in ratios))


def compare(brim: BrimTraining, folder: Path, rounds: int, steps: int) -> None:
    expected = TorchTraining(folder, torch.contiguous_format, 0).results()
    # PyTorch's channels-last kernels round more coarsely, so its gradients stray further from float64 than the others'.
    channels_last = TorchTraining(folder, torch.channels_last, 0).results()
    require_agreement("PyTorch channels-last", channels_last, {"losses": expected["losses"]})
    contenders: dict[str, Callable[[int], list[float]]] = {}
    for mode in ("hybridized", "eager"):
        require_agreement(f"Brim {mode}", brim.results(mode), expected)
        contenders[f"Brim {mode}"] = partial(brim.times, mode)
    print(f"The losses of {CHECKED_STEPS} steps agree, and Brim's gradients are PyTorch's.")
    contenders["PyTorch eager"] = TorchTraining(folder, torch.contiguous_format, 0.25).times
    contenders["PyTorch channels-last"] = TorchTraining(folder, torch.channels_last, 0.25).times
    report(time_in_turn(contenders, rounds, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build/release"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=10, help="per contender and round")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds, arguments.steps) < 1:
        parser.error("--threads, --rounds and --steps must be at least 1")
    program = arguments.build_dir / "bin" / "fashion_train_benchmark"
    if not program.is_file():
        parser.error(f"{program} is missing: build the target fashion_train_benchmark")

    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    print(f"fashion-train, {arguments.threads} threads, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_file(make_net(0).state_dict(), folder / "weights.safetensors")
        batch = {"images": torch.rand(128, 1, 28, 28), "labels": torch.randint(10, (128,))}
        save_file(batch, folder / "batch.safetensors")
        command = [str(program), name, str(arguments.threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            compare(BrimTraining(process, folder), folder, arguments.rounds, arguments.steps)


if __name__ == "__main__":
    main()
