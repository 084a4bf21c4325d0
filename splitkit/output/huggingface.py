"""The config file that tells Hugging Face's `load_dataset` which files belong to each split.

Without it, `load_dataset` infers the splits from file names, so it includes subdirectories and omits folds.
"""

import hashlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splitkit.config.split_sizes import UNUSED
from splitkit.core.arrays import SplitIndexArray
from splitkit.formats.input_files import InputFile
from splitkit.results.manifest import Manifest

HUGGINGFACE_CONFIG = ".huggingface.yaml"
_CONFIG_HEADER = b"# Written by splitkit, and replaced with the split.\n"


def build_huggingface_config(
    manifest: Manifest, input_files: Sequence[InputFile], split_indices: SplitIndexArray
) -> bytes:
    """Build the YAML that lists the files of each split in `manifest`, except for the unused rows."""
    lines = [
        "configs:",
        "- config_name: default",
        f"  description: Split {_compute_fingerprint(manifest, input_files, split_indices)}",
        "  data_files:",
    ]
    for split_name, file_names in manifest.files.items():
        if file_names and split_name != UNUSED:
            lines += [f"  - split: {split_name}", "    path:", *(f"    - {name}" for name in file_names)]
    return _CONFIG_HEADER + "\n".join(lines).encode() + b"\n"


def _compute_fingerprint(manifest: Manifest, input_files: Sequence[InputFile], split_indices: SplitIndexArray) -> str:
    """Compute a digest that changes with the rows, because `load_dataset` uses only the config as its cache key."""
    if not input_files:  # A data frame has no version that would show whether it has changed.
        return uuid.uuid4().hex
    digest = hashlib.sha256(manifest.to_bytes())
    digest.update(repr([file.version for file in input_files]).encode())
    digest.update(np.ascontiguousarray(split_indices).data)
    return digest.hexdigest()[:32]


def has_foreign_config(directory: Path) -> bool:
    """Test whether `directory` has a config file that splitkit did not write."""
    path = directory / HUGGINGFACE_CONFIG
    return path.exists() and not path.read_bytes().startswith(_CONFIG_HEADER)
