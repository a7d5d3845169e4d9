"""The `field` and `light` suites of feature extractors, and the cache of their outputs for real frames."""

import hashlib
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import transformers
from PIL import Image
from torch import Tensor

from helios.core.errors import HeliosError
from helios.evaluation import extractors
from helios.evaluation.extractors import FeatureExtractor

type ExtractorOutputs = dict[str, Tensor]  # for one image, by role

LIGHT_MODELS = {"dinov2": "facebook/dinov2-small", "detector": "facebook/detr-resnet-50"}
FIELD_MODELS = LIGHT_MODELS | {
    "inception": "torch-fidelity",
    "clip": "openai/clip-vit-base-patch32",
    "dino": "facebook/dino-vitb8",
    "segmenter": "nvidia/segformer-b0-finetuned-cityscapes-1024-1024",
}


class FeatureCache:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            self.database = sqlite3.connect(directory / "judges.sqlite", timeout=60, isolation_level=None)
            self.database.execute("PRAGMA synchronous = NORMAL")
            self.database.execute("CREATE TABLE IF NOT EXISTS readings (key TEXT PRIMARY KEY, value BLOB)")
        except sqlite3.Error as error:
            raise HeliosError(f"cannot use the cache in {directory} ({error}): delete it, or pass --cache") from None

    def fetch(self, extractor: FeatureExtractor, image: Image.Image, image_hash: str) -> Tensor:
        key = f"{extractor.cache_key} {image_hash}"
        if row := self.database.execute("SELECT value FROM readings WHERE key = ?", [key]).fetchone():
            return safetensors.torch.load(row[0])["value"]
        value = extractor(image).contiguous()
        self.database.execute("REPLACE INTO readings VALUES (?, ?)", [key, safetensors.torch.save({"value": value})])
        return value

    def close(self) -> None:
        self.database.close()


@dataclass
class ExtractorSuite:
    dinov2: FeatureExtractor
    structure: FeatureExtractor
    segmenter: extractors.Segmenter
    detector: FeatureExtractor | None
    inception: FeatureExtractor | None = None
    clip: extractors.Clip | None = None

    def get_extractors(self) -> dict[str, FeatureExtractor]:
        return {role: extractor for role, extractor in vars(self).items() if extractor}

    def extract(self, image: Image.Image, cache: FeatureCache | None = None) -> ExtractorOutputs:
        """Run every extractor on `image`. The structure tokens, at up to 4 MB a frame, are never cached."""
        image_hash = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest() if cache else ""
        return {
            role: cache.fetch(extractor, image, image_hash) if cache and role != "structure" else extractor(image)
            for role, extractor in self.get_extractors().items()
        }


def load_suite(suite_name: str, overrides: Mapping[str, str], detect: bool, device: torch.device) -> ExtractorSuite:
    """Load the `field` or `light` suite, with a detector if `detect`. `overrides` maps roles to paths or hub names."""
    defaults = LIGHT_MODELS if suite_name == "light" else FIELD_MODELS
    if unknown := overrides.keys() - defaults.keys():
        raise HeliosError(f"the {suite_name} judges are {', '.join(defaults)}; there is no {min(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load[T](role: str, build: Callable[[str, torch.device], T]) -> T:
        name = overrides.get(role, defaults[role])
        try:
            return build(name, device)
        except (OSError, ValueError, RuntimeError, KeyError) as error:
            cause, hint = str(error).strip().splitlines()[0], "" if role in LIGHT_MODELS else ", or use --judges light"
            message = f"cannot load the {role} judge from {name} ({cause}). Download it and pass --judge {role}=DIR"
            raise HeliosError(message + hint) from None

    if suite_name == "light":
        dinov2 = load("dinov2", extractors.Dinov2)
        suite = ExtractorSuite(dinov2, extractors.Dinov2Patches(dinov2), extractors.LightSegmenter(dinov2), None)
    else:
        clip, inception = load("clip", extractors.Clip), load("inception", extractors.Inception)
        structure, segmenter = load("dino", extractors.DinoKeys), load("segmenter", extractors.Segformer)
        suite = ExtractorSuite(load("dinov2", extractors.Dinov2), structure, segmenter, None, inception, clip)
    suite.detector = load("detector", extractors.Detr) if detect else None
    return suite
