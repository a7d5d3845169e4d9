"""Image files: decoding to upright 8-bit sRGB, and encoding in the source's layout."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from pillow_heif import register_heif_opener

from helios.core.errors import HeliosError
from helios.core.files import wrap_write_errors, write_bytes_atomic
from helios.media.listing import list_tree

register_heif_opener(thumbnails=False)

MAX_PIXELS = 50_500_000  # sensors sold as 50 MP have up to 50.4 million
SOFTWARE = "helios"

JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
WRITERS: dict[str, dict[str, Any]] = {
    ".jpg": JPEG,
    ".jpeg": JPEG,
    ".png": {"format": "PNG", "compress_level": 1},
    ".webp": {"format": "WEBP", "quality": 95},
}
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "AVIF", "JPEG2000", "PPM")
SUFFIXES = {*WRITERS, ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif", ".jp2", ".mpo", ".ppm", ".pgm"}

# With the orientation, these are still true of a relit image. Times, locations, exposures and thumbnails are not.
KEPT_TAGS = (Tag.Make, Tag.Model, Tag.Artist, Tag.Copyright)

Transpose = Image.Transpose
TO_UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
TO_STORED = TO_UPRIGHT | {6: Transpose.ROTATE_90, 8: Transpose.ROTATE_270}


def list_visible_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, except hidden files and thumbnails. Symlink cycles are skipped."""
    return list_tree(directory).files


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def check_size(width: int, height: int) -> None:
    """Raise `HeliosError` unless the pixel count is in 1..`MAX_PIXELS`."""
    if not 0 < width * height <= MAX_PIXELS:
        raise HeliosError(f"the image is {width}×{height}; sizes from 1×1 to 50 megapixels work")


def check_16_bit_range(image: Image.Image) -> None:
    """Raise `HeliosError` if a 16-bit `image` holds 12-bit, 14-bit or thermal counts, which scale to a few levels."""
    values = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
    scale = 257 if values.dtype == np.uint8 else 1  # Pillow keeps only the high byte of 16-bit color
    low, high = scale * int(values.min()), scale * int(values.max())
    if low < high and (high < 2**14 or high - low < 2**12):
        raise HeliosError(f"its 16-bit values span only {low} to {high} of 0 to 65535: scale them to the full range")


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grayscale to 8 bits, which Pillow's `convert` would clip. Other modes pass through."""
    if image.mode in ("I", "F"):
        raise HeliosError(f"32-bit pixels (mode {image.mode}) have no known range: convert them to 8 or 16 bits")
    if not image.mode.startswith("I;16"):
        return image
    values = np.asarray(image)
    gray = Image.fromarray((values >> 8).astype(np.uint8))
    if (transparent_value := image.info.get("transparency")) is not None:
        gray.putalpha(Image.fromarray(values != transparent_value))
    return gray


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return `image` in RGB mode, converted from the ICC `profile` if there is one."""
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(OSError, ImageCms.PyCMSError):  # viewers, too, ignore a broken profile
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source):
                transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), image.mode, "RGB")
                return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def filter_exif_tags(source: Image.Exif) -> Image.Exif:
    """Return the orientation and `KEPT_TAGS` of `source`, with helios as the software."""
    exif = Image.Exif()
    exif.update({tag: source[tag] for tag in KEPT_TAGS if isinstance(source.get(tag), str)})
    if source.get(Tag.Orientation) in range(1, 9):
        exif[Tag.Orientation] = int(source[Tag.Orientation])
    exif[Tag.Software] = SOFTWARE
    return exif


class Geometry(NamedTuple):
    """An image's stored size in pixels, and its EXIF orientation in 1..8."""

    width: int
    height: int
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)

    def convert_to_stored(
        self, left: float, top: float, right: float, bottom: float
    ) -> tuple[float, float, float, float]:
        """Convert a box in pixels of the upright image to stored pixels."""
        width, height = self.upright_size
        if self.orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return (top, left, bottom, right) if self.orientation > 4 else (left, top, right, bottom)


@dataclass(frozen=True)
class DecodedImage:
    """Upright 8-bit sRGB pixels, with the alpha channel (in the stored orientation) and EXIF tags to restore."""

    oriented_rgb: Image.Image
    alpha: Image.Image | None
    exif: Image.Exif

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """Decode `image`, of any mode and orientation."""
        check_size(*image.size)
        is_16_bit = image.mode.startswith("I;16") or any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        image.load()
        if is_16_bit:
            check_16_bit_range(image)
        exif, profile, alpha = filter_exif_tags(image.getexif()), image.info.get("icc_profile"), None
        image = convert_to_8_bit(image)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            image, alpha = image.convert("RGB"), image.getchannel("A")
        upright = transpose_image(convert_to_srgb(image, profile), exif, TO_UPRIGHT).copy()
        upright.info = {}  # or its orientation and profile would be applied a second time
        return cls(upright, alpha, exif)

    @property
    def geometry(self) -> Geometry:
        orientation, size = self.exif.get(Tag.Orientation, 1), self.oriented_rgb.size
        width, height = size[::-1] if orientation > 4 else size
        return Geometry(width, height, orientation)

    def orient_like_image(self, stored: Image.Image) -> Image.Image:
        """Apply this image's EXIF orientation to `stored`, such as its mask."""
        return transpose_image(stored, self.exif, TO_UPRIGHT)

    def locate(self, left: float, top: float, right: float, bottom: float) -> tuple[float, float, float, float]:
        """Convert a box in stored pixels to (left, top, right, bottom) in 0..1 of the upright image."""
        orientation = self.exif.get(Tag.Orientation)
        xs, ys = ((top, bottom), (left, right)) if orientation in (5, 6, 7, 8) else ((left, right), (top, bottom))
        left, right = sorted(
            1 - x if orientation in (2, 3, 6, 7) else x for x in np.divide(xs, self.oriented_rgb.width)
        )
        top, bottom = sorted(
            1 - y if orientation in (3, 4, 7, 8) else y for y in np.divide(ys, self.oriented_rgb.height)
        )
        return float(left), float(top), float(right), float(bottom)

    def with_pixels(self, upright: Image.Image) -> Image.Image:
        """Return the RGB image `upright` in this image's stored orientation, with its alpha and EXIF tags."""
        image = transpose_image(upright, self.exif, TO_STORED)
        if self.alpha:
            image.putalpha(self.alpha)
        image.info = {"exif": self.exif.tobytes()}
        return image


def transpose_image(image: Image.Image, exif: Image.Exif, transposes: dict[int, Transpose]) -> Image.Image:
    transpose = transposes.get(exif.get(Tag.Orientation, 1))
    return image if transpose is None else image.transpose(transpose)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path`, reading only its header. Decoding errors within the block become a `HeliosError` that names it."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            check_size(*image.size)
            if image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False):
                raise HeliosError("it holds several frames; only still images are read")
            yield image
    except UnidentifiedImageError:
        raise HeliosError(f"{path}: not a JPEG, PNG, WebP, TIFF, BMP or HEIC image") from None
    except Image.DecompressionBombError:
        raise HeliosError(f"{path}: the image is larger than 50 megapixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        raise HeliosError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def load_image(path: Path) -> DecodedImage:
    """Decode the still image at `path`."""
    with open_image(path) as image:
        return DecodedImage.of(image)


def read_geometry(path: Path) -> Geometry:
    """Return the size and the orientation of the image at `path`."""
    with open_image(path) as image:
        return Geometry(*image.size, filter_exif_tags(image.getexif()).get(Tag.Orientation, 1))


def binarize_mask(decoded: DecodedImage) -> np.ndarray:
    """Return a bool (H, W) array: true where the upright image exceeds half its maximum, which drops JPEG noise."""
    values = np.asarray(decoded.oriented_rgb).max(2)
    if decoded.alpha and decoded.alpha.getextrema() != (255, 255):  # painted in any color on a transparent layer
        values = np.asarray(decoded.orient_like_image(decoded.alpha))
    return values > values.max() / 2


def load_binary_mask(path: Path) -> np.ndarray:
    """Return `binarize_mask` of the image at `path`, which must mark an area."""
    if not (mask := binarize_mask(load_image(path))).any():
        raise HeliosError(f"{path} marks no area: it must be white there, and black elsewhere")
    return mask


def has_helios_tag(path: Path) -> bool:
    """Return whether the EXIF software tag says that helios wrote the image at `path`."""
    with suppress(HeliosError), open_image(path) as image:
        return image.getexif().get(Tag.Software) == SOFTWARE
    return False


def encode_image(path: Path, image: Image.Image) -> bytes:
    """Encode `image`, with `image.info["exif"]`, for the file `path`, whose suffix must be a key of `WRITERS`."""
    options = WRITERS[path.suffix.lower()]
    if options is JPEG and image.mode == "RGBA":
        if image.getchannel("A").getextrema() != (255, 255):
            raise HeliosError(f"{path}: JPEG cannot keep the source's transparency; write PNG or WebP")
        image = image.convert("RGB")
    image.save(buffer := io.BytesIO(), exif=image.info.get("exif", b""), **options)
    return buffer.getvalue()


def write_image(path: Path, image: Image.Image) -> None:
    """Write the result of `encode_image` to `path` atomically."""
    with wrap_write_errors(path):
        write_bytes_atomic(path, encode_image(path, image))
