"""Well-known models as ONNX files: torchvision's, exported by PyTorch, and a sentence encoder from the hub."""

import shutil
import tempfile
import types
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(__file__).resolve().parents[1] / "build" / "onnx-models"
VISION = ("resnet50", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny", "vit_b_16")
ENCODER = "all-MiniLM-L6-v2"
NAMES = (*VISION, ENCODER)
# The first by ONNX Runtime's tools, with fixed scales, and the second as published, with scales from each input.
QUANTIZED = ("resnet50-int8", f"{ENCODER}-int8")


def inputs(name: str, batch: int, length: int = 128) -> dict[str, np.ndarray]:
    """Random inputs by name, in the model's order. `length` is the encoder's number of tokens."""
    random = np.random.default_rng(batch)
    if not name.startswith(ENCODER):
        return {"images": random.standard_normal((batch, 3, 224, 224), np.float32)}
    tokens = random.integers(1000, 30000, (batch, length))
    mask = np.ones_like(tokens)
    mask[1:, length * 3 // 4 :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def calibrated(name: str) -> Any:
    """torchvision's model, with random weights under which every layer shows in the output."""
    import torch
    import torchvision

    torch.manual_seed(0)
    net = torchvision.models.get_model(name)
    with torch.no_grad():
        # Biases and ViT's head start at zero, and ConvNeXt scales its blocks by 1e-6.
        for weight in net.parameters():
            if weight.abs().max() <= 1e-6:
                weight.normal_(std=0.05)
        # With the default statistics, the activations of the deep networks vanish.
        norms = [module for module in net.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        net.eval()
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            net(torch.randn(4, 3, 224, 224))
    return net.eval()


def write(name: str, path: Path, dynamo: bool) -> None:
    if name.startswith(ENCODER):
        import huggingface_hub

        file = "onnx/model_quantized.onnx" if name in QUANTIZED else "onnx/model.onnx"
        shutil.copyfile(huggingface_hub.hf_hub_download(f"Xenova/{ENCODER}", file), path)
        return
    if name in QUANTIZED:
        from onnxruntime import quantization

        write(name.removesuffix("-int8"), path, False)
        samples = iter([inputs(name, 2), inputs(name, 3)])
        reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
        # With unsigned activations ONNX Runtime is at its fastest on x86-64.
        quantization.quantize_static(
            path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        return
    import torch

    options: dict[str, Any] = (
        {"dynamic_shapes": ({0: "batch"},), "external_data": False, "verbose": False}
        if dynamo
        else {"dynamic_axes": {"images": {0: "batch"}, "scores": {0: "batch"}}}
    )
    example = (torch.randn(2, 3, 224, 224),)
    torch.onnx.export(
        calibrated(name), example, path, input_names=["images"], output_names=["scores"], dynamo=dynamo, **options
    )


def model_file(name: str, folder: Path = CACHE, dynamo: bool = True) -> Path:
    """The model with a free batch size, made at first use. Without `dynamo`, TorchScript's exporter makes it."""
    path = folder / (f"{name}.onnx" if dynamo or name == ENCODER else f"{name}.torchscript.onnx")
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write(name, Path(scratch, path.name), dynamo)
            Path(scratch, path.name).replace(path)
    return path
