"""Hashes of the frames that a model was trained on, so that it is never evaluated on them."""

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from helios.methods.helios.config import DESCRIPTOR_SIZE
from helios.methods.helios.training.samples import DatasetScan, Sample, describe_image, get_file_signature, load_sample
from helios.models.checkpoint import read_tensors, write_tensors
from helios.models.directory import TRAINING_HASHES_NAME

MAX_DESCRIPTOR_DISTANCE = 0.03  # between a frame and its resized copy


def hash_to_int64(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def hash_stem(image: Path) -> int:
    return hash_to_int64(image.stem.encode(errors="surrogateescape"))


def read_training_hashes(directory: Path | None) -> tuple[Tensor, Tensor]:
    """Return the hashes (N, 2) of each frame's content and stem, and the illumination descriptors (N, 9)."""
    if not (directory and (directory / TRAINING_HASHES_NAME).exists()):
        return torch.empty(0, 2, dtype=torch.long), torch.empty(0, DESCRIPTOR_SIZE).half()
    tensors = read_tensors(directory / TRAINING_HASHES_NAME)
    return tensors["digests"], tensors["codes"]


def write_training_hashes(directory: Path, scan: DatasetScan, initial_model: Path | None) -> None:
    """Record the frames of `scan`, and those that the model in `initial_model` was trained on."""
    rows = (
        (hash_to_int64(get_file_signature(s.image) if unread else s.image.read_bytes()), hash_stem(s.image))
        for s, unread in zip(scan.samples, scan.descriptors[:, 0].isnan().tolist(), strict=True)
    )
    (hashes, descriptors), scanned = (
        read_training_hashes(initial_model),
        torch.from_numpy(np.fromiter(rows, (np.int64, 2))),
    )
    new = ~torch.isin(scanned[:, 0], hashes[:, 0])
    hashes, descriptors = torch.cat([hashes, scanned[new]]), torch.cat([descriptors, scan.descriptors[new].half()])
    write_tensors(directory / TRAINING_HASHES_NAME, {"digests": hashes, "codes": descriptors})


def find_training_overlap(directory: Path, size: tuple[int, int], images: list[Path]) -> list[Path]:
    """Return the `images` that a model was trained on: by content or, if resized, by stem and descriptor."""
    hashes, descriptors = read_training_hashes(directory)
    content_hashes, rows_by_stem = set(hashes[:, 0].tolist()), defaultdict[int, list[int]](list)
    for row, stem_hash in enumerate(hashes[:, 1].tolist()):
        rows_by_stem[stem_hash].append(row)

    def is_training_frame(image: Path) -> bool:
        if content_hashes & {hash_to_int64(image.read_bytes()), hash_to_int64(get_file_signature(image))}:
            return True
        if not (rows := rows_by_stem.get(hash_stem(image))):
            return False
        descriptor = describe_image(load_sample(Sample(image, 0, False), size)[0])
        return bool(((descriptors[rows] - descriptor).abs().amax(1) < MAX_DESCRIPTOR_DISTANCE).any())

    return list(filter(is_training_frame, images))
