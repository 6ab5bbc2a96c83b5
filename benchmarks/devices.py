"""Where Brim and PyTorch run.

On the tests' stand-in for a GPU a benchmark is only rehearsed: at small sizes, with PyTorch on the CPU.
"""

import torch

import brim


def is_rehearsal(device: str) -> bool:
    return device == "cuda" and brim.cuda.device_name().startswith("stand-in")


def peer_device(device: str) -> str:
    return "cpu" if is_rehearsal(device) else device


def describe(device: str) -> str:
    return brim.cuda.device_name() if device == "cuda" else f"{brim.get_num_threads()} threads"


def to_brim(x: torch.Tensor, device: str) -> brim.Tensor:
    """On the CPU it shares the memory. On a GPU it has a copy, in the same layout."""
    return brim.from_dlpack(x.cpu()).to(device)


def to_torch(x: brim.Tensor) -> torch.Tensor:
    """On the CPU."""
    return torch.from_dlpack(x.to("cpu"))


def synchronize() -> None:
    brim.cuda.synchronize()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def free_cached_memory() -> None:
    brim.empty_cache()
    torch.cuda.empty_cache()
