"""torchvision's own model files, as installed, with `torch` replaced by `brim`."""

import importlib.util
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import brim

ROOT = Path(torchvision.__file__).parent
# A model of each file, made small where its size is an argument, and the side of its input.
MODELS = {
    "alexnet": ("alexnet()", 64),
    "convnext": ("ConvNeXt([CNBlockConfig(8, 16, 2), CNBlockConfig(16, None, 1)], 0.1, 0.5)", 32),
    "densenet": ("DenseNet(8, (2, 3), 16)", 32),
    "efficientnet": ("efficientnet_b0()", 64),
    "googlenet": ("googlenet(init_weights=True, transform_input=True)", 64),
    "inception": ("inception_v3(init_weights=False)", 80),
    "maxvit": ("MaxVit((64, 64), 8, 2, [8, 16], [1, 2], 4, 0.1)", 64),
    "mnasnet": ("mnasnet0_5()", 64),
    "mobilenetv2": ("mobilenet_v2(width_mult=0.25)", 64),
    "mobilenetv3": ("mobilenet_v3_small()", 64),
    "regnet": ("regnet_y_400mf()", 64),
    "resnet": ("ResNet(Bottleneck, [1, 1, 1, 1], groups=2, width_per_group=4)", 64),
    "shufflenetv2": ("shufflenet_v2_x0_5()", 64),
    "squeezenet": ("squeezenet1_1()", 64),
    "swin_transformer": ("SwinTransformer([4, 4], 8, [2, 2], [2, 4], [3, 3])", 40),
    "vgg": ("VGG(make_layers([8, 'M', 512], True), 10)", 16),
    "vision_transformer": ("VisionTransformer(32, 8, 2, 2, 16, 32, representation_size=8)", 32),
}
CONVERTED = {"ops.misc", "ops.stochastic_depth", "models.swin_transformer", *(f"models.{name}" for name in MODELS)}


class Markers:
    """Stands for `jit` and `fx`, whose decorators and calls tell PyTorch's compilers about the code."""

    def __getattr__(self, name):
        return (lambda: False) if name.startswith("is_") else lambda marked: marked


def converted(name, loaded):
    """What is not converted, such as the lists of weights, comes from torchvision itself."""
    if name == "ops":
        return types.SimpleNamespace(StochasticDepth=converted("ops.stochastic_depth", loaded).StochasticDepth)
    if name not in CONVERTED:
        return importlib.import_module(f"torchvision.{name}")
    if name not in loaded:
        source = ROOT.joinpath(*name.split(".")).with_suffix(".py").read_text()
        source = re.sub(r"^import torch\.(fx|jit).*", "", source, flags=re.MULTILINE)
        source = re.sub(r"\btorch\.(fx|jit)\b", "markers", source)
        source = re.sub(r"^@register_model.*", "", re.sub(r"\btorch\b", "brim", source), flags=re.MULTILINE)
        module = loaded[name] = types.ModuleType(f"converted.{name}")

        def importing(wanted, names=None, local_names=None, items=(), level=0):
            full = importlib.util.resolve_name("." * level + wanted, f"torchvision.{name.partition('.')[0]}")
            is_own = full.startswith("torchvision.")
            return converted(full.partition(".")[2], loaded) if is_own else __import__(wanted, None, None, items)

        vars(module).update(markers=Markers(), __builtins__=__builtins__ | {"__import__": importing})
        sys.modules[module.__name__] = module
        exec(compile(source, module.__name__, "exec"), vars(module))
    return loaded[name]


@pytest.mark.parametrize("name", MODELS)
def test_a_classifier_gives_pytorchs_results(name):
    call, side = MODELS[name]
    torch.manual_seed(0)
    theirs = eval(call, vars(importlib.import_module(f"torchvision.models.{name}")))
    ours = eval(call, vars(converted(f"models.{name}", {})))
    x = torch.randn(4, 3, side, side)
    with torch.no_grad():
        # So that no layer starts at zero, and the running statistics are those of the data.
        for parameter in theirs.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        for layer in theirs.eval().modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
        theirs(torch.randn(16, 3, side, side))
        expected = theirs.eval()(x).numpy()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.eval().load_state_dict(theirs.state_dict())
    assert expected.std(0).mean() > 1e-3
    with brim.no_grad():
        for net in (ours, brim.hybridize(lambda images: ours(images))):
            np.testing.assert_allclose(net(brim.tensor(x)), expected, 0, 2e-4 * abs(expected).max())
    theirs(x).square().mean().backward()
    for net in (ours, brim.hybridize(lambda images: ours(images))):
        ours.zero_grad()
        net(brim.tensor(x)).square().mean().backward()
        pairs = [
            (p.grad, q.grad) for p, q in zip(ours.parameters(), theirs.parameters(), strict=True) if q.grad is not None
        ]
        found, wanted = (np.concatenate([np.ravel(pair[side])[:10_000] for pair in pairs]) for side in (0, 1))
        # Rounding switches some ReLUs: on Inception, PyTorch's own float32 is 2.5% from its float64.
        assert np.linalg.norm(found - wanted) < (0.05 if name == "inception" else 0.02) * np.linalg.norm(wanted)
    if name != "inception":  # its second head needs larger images
        found = ours.train()(brim.tensor(x))
        (found[0] if name == "googlenet" else found).square().mean().backward()
        assert next(ours.parameters()).grad.abs().max() > 0
