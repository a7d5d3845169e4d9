"""The images and masks that a Python call takes: paths, PIL images, arrays and tensors. This imports no torch."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.media.images import DecodedImage, binarize_mask, is_image, list_visible_files, load_binary_mask, load_image


def load_paths(image: Any) -> Any:
    """Return `image`, or a list of images, with each path replaced by a PIL image in the file's stored orientation."""
    if isinstance(image, list | tuple):
        return type(image)(map(load_paths, image))
    if not isinstance(image, str | PathLike):
        return image
    decoded = load_image(Path(image))
    return decoded.with_pixels(decoded.oriented_rgb)


def list_image_files(path: Path) -> list[Path]:
    """Return the sorted images under the directory `path`, or else `path` itself."""
    if not path.is_dir():
        return [path]
    if not (files := list(filter(is_image, list_visible_files(path)))):
        raise HeliosError(f"{path}: the directory has no images")
    return files


def to_keep_mask(keep: Any) -> np.ndarray:
    """Return a path, a PIL image, or an array or tensor (H, W) as bool (H, W): true above half its maximum."""
    if isinstance(keep, str | PathLike):
        return load_binary_mask(Path(keep))
    if isinstance(keep, Image.Image):
        return binarize_mask(DecodedImage.of(keep))
    if keep.ndim != 2:
        raise HeliosError(f"keep must have the shape (H, W), not {tuple(keep.shape)}")
    values = keep if isinstance(keep, np.ndarray) else keep.detach().float().cpu().numpy()
    return values > values.max(initial=0) / 2


def restore_kept_pixels(source: Any, relit: Any, keep: np.ndarray) -> Any:
    """Return `relit` with the pixels of `source`, of the same type, where the upright mask `keep` (H, W) is true."""
    if isinstance(source, list | tuple):
        return type(source)(restore_kept_pixels(*pair, keep) for pair in zip(source, relit, strict=True))
    if isinstance(source, Image.Image):
        decoded = DecodedImage.of(source)
        pixels = np.asarray(decoded.oriented_rgb), np.asarray(DecodedImage.of(relit).oriented_rgb)
        return decoded.with_pixels(Image.fromarray(restore_kept_pixels(*pixels, keep)))
    height, width = source.shape[-3:-1] if isinstance(source, np.ndarray) else source.shape[-2:]
    if keep.shape != (height, width):
        raise HeliosError(f"the image is {width}×{height}, but the keep mask is {keep.shape[1]}×{keep.shape[0]}")
    if isinstance(source, np.ndarray):
        return np.where(keep[..., None], source, relit)
    return source.detach().where(relit.new_tensor(keep).bool(), relit)
