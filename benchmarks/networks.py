"""The benchmarked models. Each is written once, for `torch.nn` and `brim.nn` alike."""

import sys
from functools import partial
from typing import Any

WORDS = 4096
HEAT_STEPS = 10
DIFFUSION = 0.1


def mlp(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))


def fashion(nn: Any) -> Any:
    layers = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10))


def residual(nn: Any, body: Any, shortcut: Any = None) -> Any:
    class Residual(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = body
            self.shortcut = nn.Identity() if shortcut is None else shortcut

        def forward(self, x: Any) -> Any:
            return self.body(x) + self.shortcut(x)

    return Residual()


def style(nn: Any) -> Any:
    def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Any]:
        convolution = [nn.ReflectionPad2d(kernel // 2), nn.Conv2d(inputs, outputs, kernel, stride)]
        return [*convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    layers = [*unit(3, 32, 9), *unit(32, 64, 3, 2), *unit(64, 128, 3, 2)]
    layers += [residual(nn, nn.Sequential(*unit(128, 128, 3), *unit(128, 128, 3)[:-1])) for _ in range(5)]
    layers += [nn.Upsample(scale_factor=2), *unit(128, 64, 3), nn.Upsample(scale_factor=2), *unit(64, 32, 3)]
    return nn.Sequential(*layers, *unit(32, 3, 9)[:2])


def normalized_convolution(
    nn: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def resnet(nn: Any, depths: tuple[int, ...], bottleneck: bool, groups: int = 1) -> Any:
    """The architecture of torchvision's ResNets, and with groups its ResNeXts."""

    unit = partial(normalized_convolution, nn)

    def relu() -> Any:
        return nn.ReLU(inplace=True)

    layers = [*unit(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, depth in enumerate(depths):
        width = (64 if groups == 1 else 4 * groups) << stage
        outputs = 256 << stage if bottleneck else width
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if bottleneck:
                body = [*unit(inputs, width, 1), relu(), *unit(width, width, 3, stride, groups), relu()]
                body += unit(width, outputs, 1)
            else:
                body = [*unit(inputs, width, 3, stride), relu(), *unit(width, width, 3)]
            shortcut = None if stride == 1 and inputs == outputs else nn.Sequential(*unit(inputs, outputs, 1, stride))
            layers += [residual(nn, nn.Sequential(*body), shortcut), relu()]
            inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def resnet18(nn: Any) -> Any:
    return resnet(nn, (2, 2, 2, 2), bottleneck=False)


def resnet50(nn: Any) -> Any:
    return resnet(nn, (3, 4, 6, 3), bottleneck=True)


def resnext50(nn: Any) -> Any:
    return resnet(nn, (3, 4, 6, 3), bottleneck=True, groups=32)


def mobilenet(nn: Any) -> Any:
    """Inverted residual blocks, six times as wide inside."""
    unit = partial(normalized_convolution, nn)
    layers, inputs = [*unit(3, 16, 3, 2), nn.SiLU()], 16
    for outputs, kernel, first_stride in ((24, 3, 2), (40, 5, 2), (80, 3, 2), (112, 5, 1)):
        for stride in (first_stride, 1):
            wide = 6 * inputs
            inside = [*unit(inputs, wide, 1), nn.SiLU(), *unit(wide, wide, kernel, stride, wide), nn.SiLU()]
            block = nn.Sequential(*inside, *unit(wide, outputs, 1))
            layers.append(residual(nn, block) if inputs == outputs else block)
            inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def unet3d(nn: Any) -> Any:
    library = sys.modules[nn.__name__.split(".")[0]]

    def twice(inputs: int, outputs: int) -> Any:
        layers = []
        for channels in (inputs, outputs):
            layers += [nn.Conv3d(channels, outputs, 3, padding=1, padding_mode="replicate")]
            layers += [nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]
        return nn.Sequential(*layers)

    class Level(nn.Module):
        def __init__(self, inputs: int, width: int, inner: Any) -> None:
            super().__init__()
            self.encode, self.decode = twice(inputs, width), twice(2 * width, width)
            self.coarse = nn.Sequential(nn.MaxPool3d(2), inner, nn.ConvTranspose3d(2 * width, width, 2, 2))

        def forward(self, x: Any) -> Any:
            fine = self.encode(x)
            return self.decode(library.concatenate([fine, self.coarse(fine)], axis=1))

    return nn.Sequential(Level(1, 16, Level(16, 32, twice(32, 64))), nn.Conv3d(16, 1, 1))


def vocoder(nn: Any) -> Any:
    """MelGAN's generator."""

    def activated(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> list[Any]:
        padding = [nn.ReflectionPad1d(kernel // 2 * dilation)] if kernel > 1 else []
        return [nn.LeakyReLU(0.2), *padding, nn.Conv1d(inputs, outputs, kernel, dilation=dilation)]

    layers = activated(80, 512, 7)[1:]
    for width, stride in ((256, 8), (128, 8), (64, 2), (32, 2)):
        layers += [nn.LeakyReLU(0.2), nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2)]
        for dilation in (1, 3, 9):
            body = nn.Sequential(*activated(width, width, 3, dilation), *activated(width, width, 1))
            layers.append(residual(nn, body, nn.Conv1d(width, width, 1)))
    return nn.Sequential(*layers, *activated(32, 1, 7), nn.Tanh())


def gpt(nn: Any) -> Any:
    width, heads = 256, 4

    class Attend(nn.Module):
        def forward(self, joined: Any) -> Any:
            batch, length = joined.shape[:2]
            parts = joined.reshape(batch, length, 3, heads, -1)
            query, key, value = (parts[:, :, i].swapaxes(1, 2) for i in range(3))
            attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            return attended.swapaxes(1, 2).reshape(batch, length, width)

    layers = [nn.Embedding(WORDS, width)]
    for _ in range(4):
        for wide, middle, narrow in ((3 * width, Attend(), width), (4 * width, nn.GELU(), 4 * width)):
            body = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, wide), middle, nn.Linear(narrow, width))
            layers.append(residual(nn, body))
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, WORDS), nn.Flatten(0, 1))


def lstm(nn: Any) -> Any:
    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm, self.head = nn.LSTM(64, 256, 2, batch_first=True), nn.Linear(256, 10)

        def forward(self, x: Any) -> Any:
            return self.head(self.lstm(x)[0][:, -1])

    return Classifier()


def heat_step(u: Any, padded: Any) -> Any:
    neighbours = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
    return u + DIFFUSION * (neighbours - 4 * u)


def stencil(nn: Any) -> Any:
    class Heat(nn.Module):
        def forward(self, u: Any) -> Any:
            for _ in range(HEAT_STEPS):
                u = heat_step(u, nn.functional.pad(u, (1, 1, 1, 1), mode="circular"))
            return u

    return Heat()
