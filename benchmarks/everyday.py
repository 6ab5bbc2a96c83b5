"""Times Fourier transforms and sorts beside NumPy, and training from a folder of JPEGs beside training from memory."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
from timing import speed_ratio, time_in_turn

import brim

BATCH, SIDE, PHOTOS = 16, 112, 160
CALLS: dict[str, tuple[Callable[[Any, Any], Any], tuple[int, ...]]] = {
    "`rfft`": (lambda library, x: library.fft.rfft(x), (256, 1024)),
    "`rfft` of a prime length": (lambda library, x: library.fft.rfft(x), (256, 1009)),
    "`fft2`": (lambda library, x: library.fft.fft2(x), (512, 512)),
    "`fft` of one row": (lambda library, x: library.fft.fft(x), (2**20,)),
    "`sort`": (lambda library, x: library.sort(x), (1_000_000,)),
    "`argsort`": (lambda library, x: library.argsort(x, stable=True), (1_000_000,)),
}


def compare_with_numpy(rounds: int) -> None:
    print("| call | float32 input | Brim, ms | NumPy, ms | times as fast |\n" + "| --- " * 5 + "|")
    for name, (call, shape) in CALLS.items():
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        ours, theirs = partial(call, brim, brim.tensor(x)), partial(call, np, x)
        np.testing.assert_allclose(ours(), theirs(), 0, 0 if "sort" in name else 1e-5 * abs(theirs()).max())
        own, peer = time_in_turn({"brim": ours, "numpy": theirs}, rounds).values()
        times = " | ".join(f"{statistics.median(each) * 1e3:.3g}" for each in (own, peer))
        print(f"| {name} | {'x'.join(map(str, shape))} | {times} | {speed_ratio(own, peer):.2f} |", flush=True)


def augment(photo: brim.Tensor) -> brim.Tensor:
    top, left = (int(brim.randint(0, size - 2 * SIDE + 1, ())) for size in photo.shape[1:])
    patch = photo[None, :, top : top + 2 * SIDE, left : left + 2 * SIDE]
    return brim.nn.functional.interpolate(patch, (SIDE, SIDE), mode="bilinear", antialias=True)[0] / 255


def train_from_photos(folder: Path, rounds: int) -> None:
    for i in range(PHOTOS):
        (folder / str(i % 10)).mkdir(exist_ok=True)
        smooth = brim.nn.functional.interpolate(brim.rand(1, 3, 24, 32), (375, 500), mode="bicubic")[0]
        brim.data.write_image(folder / str(i % 10) / f"{i}.jpg", smooth + 0.03 * brim.randn(smooth.shape))
    net = networks.resnet18(brim.nn)
    adam = brim.optim.Adam(net.parameters())

    @brim.hybridize
    def step(images: brim.Tensor, labels: brim.Tensor) -> None:
        brim.nn.functional.cross_entropy(net(images), labels).backward()
        adam.step()
        adam.zero_grad()

    def train(batches: Any) -> None:
        for images, labels in batches:
            step(images, labels)

    photos = brim.data.ImageFolder(folder, augment)
    loaders = [brim.data.DataLoader(photos, batch_size=BATCH, shuffle=True, num_workers=count) for count in (0, 2)]
    passes: dict[str, Callable[[], object]] = {
        "training from memory": partial(train, list(loaders[0])),
        "training from JPEGs": partial(train, loaders[0]),
        "the same with two workers": partial(train, loaders[1]),
        "those workers alone": partial(list, loaders[1]),
    }
    kilobytes = statistics.mean(path.stat().st_size for path in folder.glob("*/*")) / 1e3
    print(f"\n| `resnet18-train`, on photos of 500x375 and {kilobytes:.0f} kB | images a second |\n| --- | --- |")
    for name, times in time_in_turn(passes, rounds).items():
        print(f"| {name} | {PHOTOS / statistics.median(times):.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    compare_with_numpy(options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        train_from_photos(Path(folder), options.rounds)


if __name__ == "__main__":
    main()
