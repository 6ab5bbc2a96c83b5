"""Writes nn_reference.safetensors: what PyTorch computes for the cases in tests/nn, which have the same names."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.nn import functional as F

torch.manual_seed(0)
reference: dict[str, torch.Tensor] = {}


def record(prefix: str, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    for name, tensor in tensors:
        reference[f"{prefix}/{name}"] = tensor.detach().clone().contiguous()


def layer(name: str, module: nn.Module, *shape: int) -> None:
    """Two calls in training mode, the gradients of the second, and a call in eval mode."""
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    record(f"{name}/before", module.state_dict().items())
    x = (2 * torch.randn(shape)).requires_grad_()
    module(x + 1)
    y = module(x)
    grad_y = torch.randn_like(y)
    y.backward(grad_y)
    record(name, {"x": x, "y": y, "grad_y": grad_y, "grad_x": x.grad, "eval_y": module.eval()(x)}.items())
    record(f"{name}/grad", ((key, p.grad) for key, p in module.named_parameters()))
    record(f"{name}/after", module.named_buffers())


def loss(name: str, function: Callable[..., torch.Tensor], shape: tuple[int, ...], target: torch.Tensor) -> None:
    x = torch.randn(shape, requires_grad=True)
    y = function(x, target)
    grad_y = torch.randn_like(y)
    y.backward(grad_y)
    record(name, {"x": x, "target": target, "y": y, "grad_y": grad_y, "grad_x": x.grad}.items())


def optimizer(name: str, make: Callable[..., optim.Optimizer], dtype: torch.dtype = torch.float32) -> None:
    """Five steps on gradients that shrink, so that amsgrad matters."""
    start = torch.randn(3, dtype=dtype)
    gradients = torch.randn(5, 3, dtype=dtype) / torch.arange(1, 6)[:, None] ** 2
    parameter = nn.Parameter(start.clone())
    stepper = make([parameter], lr=0.1)
    for gradient in gradients:
        parameter.grad = gradient.clone()
        stepper.step()
    record(name, {"start": start, "gradients": gradients, "end": parameter}.items())


layer("Linear", nn.Linear(3, 2), 2, 2, 3)
layer("LinearOnAVector", nn.Linear(3, 2, bias=False), 3)
layer("Conv1d", nn.Conv1d(2, 4, 3, stride=2, padding=1, groups=2), 2, 2, 6)
layer("Conv2dSame", nn.Conv2d(2, 2, (2, 3), padding="same", dilation=(1, 2)), 1, 2, 4, 5)
layer("Conv2dSameReflect", nn.Conv2d(1, 2, (4, 2), padding="same", padding_mode="reflect"), 1, 4, 3)
layer("Conv3dCircular", nn.Conv3d(1, 1, 2, padding=(1, 0, 2), bias=False, padding_mode="circular"), 1, 1, 2, 3, 2)
layer("ConvTranspose1d", nn.ConvTranspose1d(2, 4, 3, groups=2, dilation=2), 2, 3)
layer("ConvTranspose2d", nn.ConvTranspose2d(2, 1, 3, stride=2, padding=1, output_padding=(1, 0)), 1, 2, 2, 3)
layer("ConvTranspose3d", nn.ConvTranspose3d(1, 2, 2), 1, 1, 2, 1, 2)
layer("MaxPool1d", nn.MaxPool1d(2, stride=1, dilation=2), 2, 5)
layer("MaxPool2d", nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True), 1, 2, 4, 5)
layer("MaxPool3d", nn.MaxPool3d(2), 1, 1, 2, 4, 3)
layer("AvgPool1d", nn.AvgPool1d(2), 1, 2, 5)
layer("AvgPool2d", nn.AvgPool2d((3, 2), stride=2, padding=1, count_include_pad=False), 2, 4, 3)
layer("AvgPool3d", nn.AvgPool3d(2, ceil_mode=True), 1, 1, 2, 3, 3)
layer("AdaptiveAvgPool1d", nn.AdaptiveAvgPool1d(3), 2, 5)
layer("AdaptiveAvgPool2d", nn.AdaptiveAvgPool2d((2, 3)), 1, 1, 5, 4)
layer("AdaptiveAvgPool3d", nn.AdaptiveAvgPool3d(1), 1, 2, 2, 2, 3)
layer("BatchNorm1d", nn.BatchNorm1d(3, momentum=None), 4, 3)
layer("BatchNorm2d", nn.BatchNorm2d(2), 3, 2, 2, 3)
layer("BatchNorm3d", nn.BatchNorm3d(2, eps=0.1, affine=False, track_running_stats=False), 2, 2, 1, 2, 2)
layer("InstanceNorm1d", nn.InstanceNorm1d(2), 2, 5)
layer("InstanceNorm2d", nn.InstanceNorm2d(2, momentum=0.3, affine=True, track_running_stats=True), 3, 2, 2, 3)
layer("InstanceNorm3d", nn.InstanceNorm3d(1, affine=True), 2, 1, 2, 2, 2)
layer("GroupNorm", nn.GroupNorm(2, 4), 2, 4, 3)
layer("LayerNorm", nn.LayerNorm((2, 3)), 3, 2, 3)
layer("UpsampleNearest", nn.Upsample(scale_factor=2), 1, 1, 2, 3)
layer("UpsampleLinear", nn.Upsample(size=(3, 5), mode="bilinear", align_corners=True), 1, 1, 2, 3)
layer("Flatten", nn.Flatten(), 2, 2, 3)
layer("ReLU", nn.ReLU(), 8)
layer("LeakyReLU", nn.LeakyReLU(0.2), 8)
layer("ELU", nn.ELU(0.5), 8)
layer("Tanh", nn.Tanh(), 8)
layer("Sigmoid", nn.Sigmoid(), 8)
layer("Softplus", nn.Softplus(beta=2, threshold=1), 8)
layer("Softmax", nn.Softmax(0), 3, 2)
layer("LogSoftmax", nn.LogSoftmax(-1), 3, 2)
layer("ConstantPad1d", nn.ConstantPad1d((2, -1), 1.5), 4)
layer("ZeroPad2d", nn.ZeroPad2d(1), 1, 1, 2, 2, 2)
layer("ReflectionPad2d", nn.ReflectionPad2d((2, 1, 0, 1)), 1, 2, 3)
layer("ReplicationPad3d", nn.ReplicationPad3d((1, 0, 0, 2, 1, 0)), 1, 1, 2, 1, 2)
layer("CircularPad1d", nn.CircularPad1d((1, 2)), 1, 2, 3)

weight = torch.tensor([0.5, 1.0, 2.0])
labels = torch.tensor([2, 0, 1, 2])
grid = torch.tensor([[0, -100], [2, 1]])
probabilities = torch.rand(4, 3).softmax(1)
loss("CrossEntropy", F.cross_entropy, (4, 3), labels.to(torch.uint8))
loss("CrossEntropyOfOneSample", F.cross_entropy, (3,), torch.tensor(1))
loss("CrossEntropySmoothed", partial(F.cross_entropy, weight=weight, label_smoothing=0.2), (2, 3, 2), grid)
loss("CrossEntropyUnreduced", partial(F.cross_entropy, ignore_index=2, reduction="none"), (4, 3), labels)
loss("CrossEntropyOfProbabilities", partial(F.cross_entropy, weight=weight, label_smoothing=0.2), (4, 3), probabilities)
loss("Nll", partial(F.nll_loss, weight=weight, reduction="sum"), (2, 3, 2), grid)
loss("Mse", F.mse_loss, (4, 3), probabilities)
loss("L1", partial(F.l1_loss, reduction="sum"), (4, 3), probabilities)

optimizer("SGD", optim.SGD)
optimizer("SGDDampened", partial(optim.SGD, momentum=0.9, dampening=0.3, weight_decay=0.1))
optimizer("SGDNesterov", partial(optim.SGD, momentum=0.9, nesterov=True, maximize=True))
optimizer("Adam", optim.Adam)
optimizer("AdamAmsgrad", partial(optim.Adam, betas=(0.8, 0.5), eps=0.01, weight_decay=0.1, amsgrad=True, maximize=True))
optimizer("AdamComplex", partial(optim.Adam, betas=(0.8, 0.5), amsgrad=True), torch.complex64)
optimizer("AdamW", optim.AdamW)

save_file(reference, Path(__file__).with_name("nn_reference.safetensors"))
