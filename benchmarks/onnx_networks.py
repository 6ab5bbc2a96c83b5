"""Well-known models as ONNX files: torchvision's, exported by PyTorch, and a sentence encoder from the hub."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(__file__).resolve().parents[1] / "build" / "onnx-models"
VISION = ("resnet50", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny", "vit_b_16")
ENCODER = "all-MiniLM-L6-v2"
NAMES = (*VISION, ENCODER)


def inputs(name: str, batch: int, length: int = 128) -> dict[str, np.ndarray]:
    """Random inputs by name, in the model's order. `length` is the encoder's number of tokens."""
    random = np.random.default_rng(batch)
    if name in VISION:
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
    if name == ENCODER:
        import huggingface_hub

        shutil.copyfile(huggingface_hub.hf_hub_download(f"Xenova/{ENCODER}", "onnx/model.onnx"), path)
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
