"""The frozen networks behind the metrics (the docs' "judges"). Each maps one upright RGB image to a CPU tensor."""

import hashlib
import pickle
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from torch import Tensor, nn

from helios.evaluation import segmenter
from helios.media.tensors import from_pil
from helios.models.checkpoint import load_weights

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
MAX_ASPECT = 4


def fit_short_side(image: Image.Image, side: int) -> tuple[int, int]:
    """Return the (width, height) with this short `side`, limited to an aspect ratio of `MAX_ASPECT`."""
    width, height = (min(side * length // min(image.size), MAX_ASPECT * side) for length in image.size)
    return width, height


def load_pretrained(model_class: Any, name: str, **options: object) -> Any:
    """Load `name` as `model_class`, or raise `ValueError`: transformers would initialize missing weights at random."""
    if (model_type := transformers.AutoConfig.from_pretrained(name).model_type) != model_class.config_class.model_type:
        raise ValueError(f"it is a {model_type} model, not {model_class.config_class.model_type}")
    net, info = model_class.from_pretrained(name, output_loading_info=True, **options)
    if info["missing_keys"]:
        raise ValueError(f"it lacks weights of a {type(net).__name__}, such as {min(info['missing_keys'])}")
    return net


class FeatureExtractor(ABC):
    def __init__(self, name: str, net: nn.Module, device: torch.device) -> None:
        self.name, self.device = name, device
        self.net: Any = net.to(device).eval().requires_grad_(False)

    @cached_property
    def cache_key(self) -> str:
        """The cache key: a hash of the class name, this file and the weights."""
        digest = hashlib.sha256(type(self).__name__.encode() + Path(__file__).read_bytes())
        for weight in self.net.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy())
        return digest.hexdigest()

    def preprocess(self, image: Image.Image, size: tuple[int, int], resample: int = Image.Resampling.BICUBIC) -> Tensor:
        """Return `image` at `size` as (1, 3, H, W), with ImageNet's normalization."""
        pixels = from_pil(image.resize(size, resample)) / 255
        return ((pixels - MEAN) / STD)[None].to(self.device)

    @abstractmethod
    def __call__(self, image: Image.Image) -> Tensor: ...


class Inception(FeatureExtractor):
    """The pooled features (2048,) of FID's graph, after clean-fid's resizing: bicubic, antialiased, unquantized."""

    def __init__(self, name: str, device: torch.device) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        file = None
        if name != "torch-fidelity":
            path = Path(name) if Path(name).exists() else Path(snapshot_download(name, allow_patterns="*.pth"))
            file = min(path.glob("*.pth"), default=path) if path.is_dir() else path
            try:
                torch.load(file, weights_only=True)  # torch-fidelity would unpickle arbitrary objects
            except pickle.UnpicklingError:
                raise ValueError(f"{file} is not a file of plain weights") from None
        # Its own forward pass takes only uint8, and resizes without antialiasing.
        *layers, _classifier = FeatureExtractorInceptionV3("inception", ["2048"], file).children()
        super().__init__(name, nn.Sequential(*layers), device)

    def __call__(self, image: Image.Image) -> Tensor:
        channels = [band.convert("F").resize((299, 299), Image.Resampling.BICUBIC) for band in image.split()]
        pixels = torch.from_numpy(np.stack(list(map(np.asarray, channels)))).clamp(0, 255)
        return self.net((pixels[None].to(self.device) - 128) / 128).flatten().cpu()


class Dinov2(FeatureExtractor):
    """The class token at 392×224, uncropped. `Dinov2Patches` and `LightSegmenter` share its forward pass."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, load_pretrained(transformers.Dinov2Model, name), device)
        self.cached: tuple[Image.Image | None, Any] = None, None

    def run_backbone(self, image: Image.Image) -> Any:
        if self.cached[0] is not image:
            self.cached = image, self.net(self.preprocess(image, (392, 224)), output_hidden_states=True)
        return self.cached[1]

    def __call__(self, image: Image.Image) -> Tensor:
        return self.run_backbone(image).last_hidden_state[0, 0].cpu().clone()  # a view would keep every token alive


class Dinov2Patches(FeatureExtractor):
    def __init__(self, dinov2: Dinov2) -> None:
        super().__init__(dinov2.name, dinov2.net, dinov2.device)
        self.dinov2 = dinov2

    def __call__(self, image: Image.Image) -> Tensor:
        return self.dinov2.run_backbone(image).last_hidden_state[0, 1:].cpu()


class DinoKeys(FeatureExtractor):
    """The last block's keys after bilinear resizing to short side 224, as CycleGAN-Turbo computes DINO-struct."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, load_pretrained(transformers.ViTModel, name, add_pooling_layer=False), device)

    def __call__(self, image: Image.Image) -> Tensor:
        pixels = self.preprocess(image, fit_short_side(image, 224), Image.Resampling.BILINEAR)
        hidden = self.net(pixels, interpolate_pos_encoding=True, output_hidden_states=True).hidden_states[-2]
        block = self.net.layers[-1]
        return block.attention.k_proj(block.layernorm_before(hidden))[0].cpu()


class Clip(FeatureExtractor):
    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, load_pretrained(transformers.CLIPModel, name), device)
        self.processor = transformers.CLIPProcessor.from_pretrained(name)

    def embed_text(self, prompt: str) -> Tensor:
        tokens = self.processor(text=[prompt], return_tensors="pt").to(self.device)
        return self.net.get_text_features(**tokens).pooler_output[0].cpu()

    def __call__(self, image: Image.Image) -> Tensor:
        pixels = self.processor(images=image, return_tensors="pt").to(self.device)
        return self.net.get_image_features(**pixels).pooler_output[0].cpu()


class Segmenter(FeatureExtractor, ABC):
    """Returns a uint8 (H, W) map of `classes`, a key of `CLASS_COUNTS`."""

    classes: str


class Segformer(Segmenter):
    classes = "cityscapes"

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, load_pretrained(transformers.SegformerForSemanticSegmentation, name), device)
        if self.net.config.num_labels != 19:
            raise ValueError(f"it has {self.net.config.num_labels} classes, not Cityscapes' 19")

    def __call__(self, image: Image.Image) -> Tensor:
        return self.net(self.preprocess(image, fit_short_side(image, 512))).logits[0].argmax(0).byte().cpu()


class LightSegmenter(Segmenter):
    classes = "camvid"

    def __init__(self, dinov2: Dinov2) -> None:
        head = segmenter.build_head()
        load_weights(head, segmenter.WEIGHTS_PATH)
        super().__init__(f"a CamVid head on {dinov2.name}", nn.ModuleList([dinov2.net, head]), dinov2.device)
        self.dinov2 = dinov2

    def __call__(self, image: Image.Image) -> Tensor:
        features = segmenter.make_feature_map(self.dinov2.run_backbone(image).hidden_states)
        return self.net[1](features)[0].argmax(0).byte().cpu()


class Detr(FeatureExtractor):
    """Rows of class (an index into `CLASSES`), score, and corners in 0..1, at short side 360."""

    CLASSES = ("car", "person", "truck", "bus", "bicycle", "motorcycle", "train", "traffic light")
    MIN_SCORE = 0.01

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, load_pretrained(transformers.DetrForObjectDetection, name), device)
        self.net.to(memory_format=torch.channels_last)
        self.columns = [self.net.config.label2id[label] for label in self.CLASSES]

    def __call__(self, image: Image.Image) -> Tensor:
        output = self.net(self.preprocess(image, fit_short_side(image, 360)))
        scores = output.logits[0].softmax(1)[:, self.columns]
        query, label = (scores > self.MIN_SCORE).nonzero().T
        center, extent = output.pred_boxes[0, query].split(2, 1)
        return torch.column_stack([label, scores[query, label], center - extent / 2, center + extent / 2]).cpu()
