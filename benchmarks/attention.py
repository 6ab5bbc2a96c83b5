"""Times scaled_dot_product_attention beside PyTorch's, after checking that they agree."""

import argparse
import statistics
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from timing import speed_ratio, time_in_turn

import brim


@dataclass
class Workload:
    heads: int
    queries: int
    keys: int
    size: int
    mask: str = ""
    key_heads: int | None = None

    def __str__(self) -> str:
        heads = f"{self.heads} on {self.key_heads}" if self.key_heads else self.heads
        return f"{heads} | {self.queries} x {self.keys} | {self.size} | {self.mask}"

    def inputs(self) -> list[torch.Tensor]:
        """The heads are views of wider rows, as a linear layer leaves them."""
        shapes = [(self.queries, self.heads)] + 2 * [(self.keys, self.key_heads or self.heads)]
        inputs = [torch.randn(1, length, heads, self.size).transpose(1, 2) for length, heads in shapes]
        return [*inputs, torch.rand(self.queries, self.keys) < 0.8] if self.mask == "bool" else inputs


WORKLOADS = [
    Workload(12, 197, 197, 64),
    Workload(12, 128, 128, 32),
    Workload(12, 256, 256, 64, "bool"),
    Workload(12, 1024, 1024, 64, "causal"),
    Workload(8, 4096, 4096, 64, "causal"),
    Workload(12, 1, 64, 64),
    Workload(12, 1, 1024, 64),
    Workload(32, 1, 4096, 128, key_heads=8),
    Workload(12, 8, 512, 64),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print("| heads | queries x keys | size | mask | Brim, ms | PyTorch, ms | times as fast |")
    print("| --- " * 7 + "|")
    for workload in WORKLOADS:
        inputs = workload.inputs()
        options = {"is_causal": workload.mask == "causal", "enable_gqa": workload.key_heads is not None}
        shared: list[Any] = [brim.from_dlpack(x) for x in inputs]
        ours = partial(brim.nn.functional.scaled_dot_product_attention, *shared, **options)
        theirs = partial(torch.nn.functional.scaled_dot_product_attention, *inputs, **options)
        torch.testing.assert_close(torch.from_dlpack(ours()), theirs())
        own, peer = time_in_turn({"brim": ours, "torch": theirs}, rounds, 0.1, pause_seconds=0.02).values()
        milliseconds = " | ".join(f"{statistics.median(times) * 1e3:.3g}" for times in (own, peer))
        print(f"| {workload} | {milliseconds} | {speed_ratio(own, peer):.2f} |")


if __name__ == "__main__":
    main()
