"""Learns one time step of the heat equation on a periodic square, and draws the prediction beside the truth.

Heat that leaves by one edge comes in by the opposite one, and circular padding tells the network so. The picture has a
row for it and one for zero padding. Its columns: the start, the truth, the prediction, and 10 times the error.
"""

import argparse
import math

import brim
from brim import Tensor, nn
from brim.nn import functional as F

SIDE = 32
SPACING = 2 * math.pi / SIDE
DURATION = 0.05  # of the step, in du/dt = laplacian(u)
WAVES = 12


def random_fields(count: int) -> tuple[Tensor, Tensor]:
    """Sums of waves, as (count, 1, SIDE, SIDE), and the exact solution a step later, when each wave has faded."""
    x = brim.arange(SIDE) * SPACING
    across, down = brim.randint(-4, 5, (2, count, WAVES, 1, 1))
    phase = 2 * math.pi * brim.rand(count, WAVES, 1, 1)
    waves = brim.randn(count, WAVES, 1, 1) * brim.cos(across * x + down * x[:, None] + phase) / math.sqrt(WAVES)
    faded = waves * brim.exp(-DURATION * (across**2 + down**2))
    return waves.sum(axis=1, keepdims=True), faded.sum(axis=1, keepdims=True)


def slopes(u: Tensor) -> Tensor:
    """Central differences along both axes. At an edge they reach round to the other side."""
    u = F.pad(u, (1, 1, 1, 1), mode="circular")
    return brim.stack([u[..., 1:-1, 2:] - u[..., 1:-1, :-2], u[..., 2:, 1:-1] - u[..., :-2, 1:-1]]) / (2 * SPACING)


class HeatStep(nn.Module):
    def __init__(self, padding_mode: str) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, padding_mode=padding_mode),
            nn.SiLU(),
            nn.Conv2d(16, 16, 3, padding=1, padding_mode=padding_mode),
            nn.SiLU(),
            nn.Conv2d(16, 1, 3, padding=1, padding_mode=padding_mode),
        )

    def forward(self, u: Tensor) -> Tensor:
        return u + self.change(u)


def train(padding_mode: str, steps: int) -> HeatStep:
    net = HeatStep(padding_mode)
    adam = brim.optim.Adam(net.parameters(), lr=1e-2)
    schedule = brim.optim.lr_scheduler.CosineAnnealingLR(adam, steps)

    @brim.hybridize  # the data, the pads, the loss, its gradient and the update become one graph
    def step() -> None:
        start, truth = random_fields(8)
        predicted = net(start)
        # The slopes are the flow of heat, which a small error in the values can still get wrong.
        loss = F.mse_loss(predicted, truth) + F.mse_loss(slopes(predicted), slopes(truth))
        adam.zero_grad()
        loss.backward()
        adam.step()
        schedule.step()

    for _ in range(steps):
        step()
    return net


def panel(u: Tensor) -> Tensor:
    """Red above 0 and blue below, enlarged, in a grey frame."""
    hot, cold = brim.clip(u / 1.5, 0, 1), brim.clip(-u / 1.5, 0, 1)
    colours = brim.concatenate([1 - 0.9 * cold, 1 - 0.8 * hot - 0.6 * cold, 1 - 0.9 * hot], axis=1)
    return F.pad(F.interpolate(colours, scale_factor=6), (3, 3, 3, 3), value=0.5)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="a PNG file to write")
    parser.add_argument("--steps", type=int, default=400, help="of training")
    arguments = parser.parse_args()

    brim.manual_seed(0)
    start, truth = random_fields(64)
    rows = []
    for padding_mode in ("circular", "zeros"):
        predicted = train(padding_mode, arguments.steps)(start).detach()
        error = predicted - truth
        share = brim.sqrt((error**2).mean() / (truth**2).mean())
        print(f"{padding_mode:8} padding: the error is {share.item():.2%} of the truth")
        rows.append(brim.concatenate([panel(u[:1]) for u in (start, truth, predicted, 10 * error)], axis=2))
    brim.data.write_image(arguments.picture, brim.concatenate(rows, axis=1))


if __name__ == "__main__":
    main()
