"""Datasets, batches and data files."""

from brim._core.detail import read_idx, read_image, write_image
from brim._generated.functional import pad_sequence
from brim.data._collate import PadCollate, default_collate
from brim.data._datasets import Dataset, ImageFolder, Subset, TensorDataset, random_split
from brim.data._loader import DataLoader

__all__ = [
    "DataLoader", "Dataset", "ImageFolder", "PadCollate", "Subset", "TensorDataset", "default_collate", "pad_sequence",
    "random_split", "read_idx", "read_image", "write_image",
]  # fmt: skip
