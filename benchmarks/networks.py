"""The benchmarked models. Each is written once, for `torch.nn` and `brim.nn` alike."""

from typing import Any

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


def resnet(nn: Any, depths: tuple[int, ...], bottleneck: bool) -> Any:
    """The architecture of torchvision's ResNets."""

    def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]

    def relu() -> Any:
        return nn.ReLU(inplace=True)

    layers = [*unit(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs = 4 * width if bottleneck else width
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if bottleneck:
                body = [*unit(inputs, width, 1), relu(), *unit(width, width, 3, stride), relu()]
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
