"""Classification of images that no dataset format describes into camera frames and labels, by their content."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.data.formats.base import Role
from helios.data.references import get_frame_key
from helios.media.images import open_image

LABEL_WORDS = re.compile(
    r"annot|ground.?truth|(?<![a-z])(gt|seg(mentation)?|mask|label(id)?|depth|disp(arity)?|instance|semantic|panoptic"
    r"|flow|drivable|color)(map)?s?(?<!color)(?![a-z])"
)
ANALYSIS_WIDTH = 256
MAX_THREADS = 8


class Content(Enum):
    COLOR_PHOTO = auto()
    GRAY_PHOTO = auto()
    DATA = auto()  # class ids, 16-bit or float values, or surface normals
    FLAT_COLORS = auto()  # regions of exactly one color: a color mask, or a drawing
    SMOOTH_COLOR = auto()  # a lossy color mask, or a rendered frame
    SMOOTH_GRAY = auto()  # a lossy mask or an 8-bit depth map, or a frame in fog


def is_piecewise_constant(pixels: np.ndarray) -> bool:
    """Return whether `pixels` (H, W, C) consists of regions of at most 256 exact colors."""
    is_same = (pixels[::4, 1:] == pixels[::4, :-1]).all(2)
    return is_same.size > 0 and is_same.mean() > 0.9 and len(np.unique(pixels[::4, 1:][~is_same], axis=0)) <= 256


def classify_pixels(rgb: np.ndarray, is_named: bool) -> Content:
    """Classify uint8 `rgb` (H, W, 3), about `ANALYSIS_WIDTH` wide, by statistics that survive JPEG compression."""
    chroma, gray = np.ptp(rgb, axis=2), cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    if (np.abs(np.linalg.norm(rgb / 127.5 - 1, axis=2) - 1) < 0.06).mean() > 0.75:
        return Content.DATA
    curvature = np.abs(cv2.Laplacian(cv2.medianBlur(gray, 3), cv2.CV_16S))
    curvature = curvature[rgb.max(2) > 40]  # the shadows of a night frame have no texture either
    # In driving frames, at most a third of these values are 0, and under four fifths are 2 or less.
    if chroma.mean() > 1:
        is_mask = curvature.size > gray.size / 50 and (curvature == 0).mean() > 0.5
        return Content.SMOOTH_COLOR if is_mask or (is_named and chroma.mean() > 80) else Content.COLOR_PHOTO
    is_binary = ((gray > 24) & (gray < 232)).mean() < 0.01
    is_smooth = curvature.size > gray.size / 50 and (curvature <= 2).mean() > 0.8
    return Content.SMOOTH_GRAY if is_binary or is_smooth else Content.GRAY_PHOTO


def classify_content(path: Path, is_named: bool, shares_name: bool) -> Content:
    """Classify the image at `path`. A color JPEG is decoded only if it is named like a label or another image."""
    with suppress(HeliosError), open_image(path) as image:  # relighting reports an unreadable image
        is_jpeg = image.format in ("JPEG", "MPO")
        if image.mode in ("1", "I", "F") or image.mode.startswith("I;16"):
            return Content.DATA
        if is_jpeg and image.mode != "L" and not (is_named or shares_name):
            return Content.COLOR_PHOTO
        if not is_jpeg and is_piecewise_constant(np.atleast_3d(np.asarray(image))):
            return Content.DATA if image.mode in ("L", "P") else Content.FLAT_COLORS
        image.draft("RGB", (ANALYSIS_WIDTH, 1))
        rgb = image.convert("RGB")
        rgb.thumbnail((ANALYSIS_WIDTH, ANALYSIS_WIDTH), Image.Resampling.BOX)
        return classify_pixels(np.asarray(rgb), is_named)
    return Content.COLOR_PHOTO


def classify_images(root: Path, images: list[Path], known_frames: list[Path]) -> dict[Path, Role | None]:
    """Return the role of each of `images`, or None where it may have either.

    Content decides. A word such as `mask` in the path, or a name shared with a frame, only supports it or casts doubt.
    """
    by_key = defaultdict[str, list[Path]](list)
    for image in (*images, *known_frames):
        by_key[get_frame_key(image)].append(image)
    named = {image for image in images if LABEL_WORDS.search(image.relative_to(root).as_posix().lower())}
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        sharing = [len(by_key[get_frame_key(image)]) > 1 for image in images]
        results = pool.map(classify_content, images, map(named.__contains__, images), sharing)
        contents = dict(zip(images, track_progress(results, "classifying images", len(images)), strict=True))
    unnamed = [image for image in images if image not in named]
    photos = [image for image in unnamed if contents[image] in (Content.COLOR_PHOTO, Content.GRAY_PHOTO)]
    has_frames = bool(known_frames) or any(contents[image] is not Content.DATA for image in unnamed)
    frame_keys = set(map(get_frame_key, (*known_frames, *photos)))

    def get_role(image: Path) -> Role | None:
        is_named, is_paired = image in named, get_frame_key(image) in frame_keys
        match contents[image]:
            case Content.DATA if has_frames:
                return "label"
            case Content.FLAT_COLORS if is_named or is_paired:
                return "label"
            case Content.SMOOTH_COLOR | Content.SMOOTH_GRAY if is_named and has_frames:
                return "label"
            case Content.SMOOTH_COLOR if not (is_named or is_paired):
                return "frame"
            case Content.SMOOTH_GRAY if not (is_named or is_paired or photos):
                return "frame"
            case Content.GRAY_PHOTO if not is_named:
                return "frame"
            case Content.COLOR_PHOTO if not (is_named and has_frames):
                return "frame"
        return None

    return {image: get_role(image) for image in images}
