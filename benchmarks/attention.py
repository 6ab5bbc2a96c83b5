"""Times scaled_dot_product_attention beside PyTorch's, after checking that they agree."""

import argparse
import statistics
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from devices import describe, is_rehearsal, peer_device, synchronize, to_brim, to_torch
from timing import speed_ratio, time_in_turn

import brim

GPU_BATCH = 8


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

    def inputs(self, device: str) -> list[torch.Tensor]:
        """The heads are views of wider rows, as a linear layer leaves them."""
        batch, dtype = (GPU_BATCH, torch.bfloat16) if device == "cuda" else (1, torch.float32)
        shapes = [(self.queries, self.heads)] + 2 * [(self.keys, self.key_heads or self.heads)]
        inputs = [torch.randn(batch, length, heads, self.size, dtype=dtype).transpose(1, 2) for length, heads in shapes]
        if self.mask == "bool":
            inputs.append(torch.rand(self.queries, self.keys) < 0.8)
        return [x.to(peer_device(device)) for x in inputs]

    def shrunk(self) -> "Workload":
        return replace(self, queries=min(self.queries, 12), keys=min(self.keys, 12), size=8)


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


def measure(workload: Workload, device: str, rounds: int) -> float:
    inputs = workload.inputs(device)
    options = {"is_causal": workload.mask == "causal", "enable_gqa": workload.key_heads is not None}
    shared: list[Any] = [to_brim(x, device) for x in inputs]
    ours = partial(brim.nn.functional.scaled_dot_product_attention, *shared, **options)
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, *inputs, **options)
    # In bfloat16 PyTorch rounds the weights of the values, and Brim only the result.
    tolerances = {"rtol": 2**-6, "atol": 2**-6} if device == "cuda" else {}
    torch.testing.assert_close(to_torch(ours()), theirs().cpu(), **tolerances)
    own, peer = time_in_turn({"brim": ours, "torch": theirs}, rounds, 0.1, synchronize, pause_seconds=0.02).values()
    milliseconds = " | ".join(f"{statistics.median(times) * 1e3:.3g}" for times in (own, peer))
    print(f"| {workload} | {milliseconds} | {speed_ratio(own, peer):.2f} |", flush=True)
    return speed_ratio(own, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda takes bfloat16 batches")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"Brim {brim.__version__} and PyTorch {torch.__version__} on {describe(options.device)}\n")
    print("| heads | queries x keys | size | mask | Brim, ms | PyTorch, ms | times as fast |")
    print("| --- " * 7 + "|")
    workloads = [workload.shrunk() if is_rehearsal(options.device) else workload for workload in WORKLOADS]
    ratios = [measure(workload, options.device, options.rounds) for workload in workloads]
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f} times as fast as PyTorch, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
