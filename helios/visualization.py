"""One image from midnight to noon, as a contact sheet, a GIF or a video."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.media.images import WRITERS, DecodedImage, filter_exif_tags, write_image
from helios.media.video import CONTAINERS, add_h264_stream, create_video, to_video_frame
from helios.methods.objects.boxes import parse_boxes
from helios.relighter import ARGUMENT_TYPES, Relighter, RelightOptions
from helios.runtime.signatures import check_arguments

MIDNIGHT_TO_NOON = (-25.0, 45.0)
COLUMNS, ROWS = 4, 3
FRAME_COUNT, FRAME_RATE = 60, 15
TILE_SIZE, GIF_SIZE, VIDEO_SIZE = 480, 640, 1920  # the longest side, in pixels

check_sweep_arguments = check_arguments(ARGUMENT_TYPES, ["steps", "seed", *RelightOptions.__optional_keys__])


def render_sweep(
    relighter: Relighter, image: Image.Image, span: tuple[float, float], count: int, max_size: int, **options: Any
) -> Iterator[Image.Image]:
    """Yield `count` captioned frames across `span`, sampled most densely at 0°, where the light changes fastest."""
    source = DecodedImage.of(image).oriented_rgb
    original_size = source.size
    source.thumbnail((max_size, max_size))
    size = max(source.width // 2, 1) * 2, max(source.height // 2, 1) * 2  # most players need even sizes
    if options.get("boxes"):
        scale = np.tile(np.divide(size, original_size), 2)
        options["boxes"] = [(box.category, *scale * box[1:5], *box[5:]) for box in parse_boxes(options["boxes"])]
    altitudes = 6 * np.sinh(np.linspace(np.arcsinh(span[0] / 6), np.arcsinh(span[1] / 6), count))
    for altitude, frame in zip(altitudes, relighter.sweep(source.resize(size), altitudes, **options), strict=True):
        style = {"font_size": max(frame.height // 14, 10), "stroke_width": 2, "stroke_fill": "black"}
        ImageDraw.Draw(frame).text((8, 4), f"{round(altitude):+}°", "white", **style)
        yield frame


@check_sweep_arguments
def contact_sheet(
    relighter: Relighter, image: Image.Image, span: tuple[float, float] = MIDNIGHT_TO_NOON, **options: Any
) -> Image.Image:
    """Return a 4×3 grid of `image` across the altitude range `span`, in degrees. `options` go to `relighter`."""
    tiles = np.stack(list(map(np.asarray, render_sweep(relighter, image, span, COLUMNS * ROWS, TILE_SIZE, **options))))
    return Image.fromarray(np.vstack([np.hstack(list(row)) for row in np.split(tiles, ROWS)]))


@check_sweep_arguments
def write_sweep(
    relighter: Relighter,
    image: Image.Image,
    path: str | Path,
    span: tuple[float, float] = MIDNIGHT_TO_NOON,
    **options: Any,
) -> None:
    """Write `image` across the altitude range `span`, in degrees. `options` go to `relighter`.

    The suffix of `path` selects a contact sheet, a GIF or a video.
    """
    path = Path(path)
    if path.suffix.lower() in WRITERS:
        sheet = contact_sheet(relighter, image, span, **options)
        sheet.info["exif"] = filter_exif_tags(Image.Exif()).tobytes()
        write_image(path, sheet)
    elif path.suffix.lower() == ".gif":
        first, *rest = render_sweep(relighter, image, span, FRAME_COUNT, GIF_SIZE, **options)
        first.save(file := io.BytesIO(), "GIF", append_images=rest, duration=1000 / FRAME_RATE, loop=0)
        write_bytes_atomic(path, file.getvalue())
    elif path.suffix.lower() in CONTAINERS:
        with create_video(path) as video:
            for index, frame in enumerate(render_sweep(relighter, image, span, FRAME_COUNT, VIDEO_SIZE, **options)):
                stream = video.streams.video[0] if index else add_h264_stream(video, *frame.size, FRAME_RATE)
                video.mux(stream.encode(to_video_frame(np.asarray(frame), stream)))
            video.mux(stream.encode())
    else:
        suffixes = ", ".join([*WRITERS, ".gif", *CONTAINERS])
        raise HeliosError(f"cannot write {path}: the suffix must be one of {suffixes}")
