"""Finds a published model's files."""

from pathlib import Path

from huggingface_hub import snapshot_download


def model_folder(model: str) -> Path:
    """A folder as it is, or else the one that holds the Hugging Face model of that name."""
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors*"]))
