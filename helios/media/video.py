"""Video files through PyAV: decoding to upright sRGB, and encoding to H.264."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, Interpolation

from helios.core.errors import HeliosError, WriteError
from helios.core.files import atomic_write, wrap_write_errors
from helios.media.color import Transfer, tone_map
from helios.media.images import SOFTWARE, check_size
from helios.media.mp4 import check_mp4_boxes

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
SUFFIXES = {*CONTAINERS, ".3gp", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".asf", ".mpg", ".mpeg"}
SUFFIXES |= {".dav", ".h264", ".264", ".h265", ".265", ".hevc"}
DEMUXERS = "mov,matroska,avi,mpegts,flv,asf,mpeg,dhav,h264,hevc"
X264 = {"crf": "17", "preset": "veryfast", "bf": "0"}  # B-frames make a dark picture pulse
BT709 = 1  # the code of its matrix, as of its primaries and its curve
UNSPECIFIED = 2
HDR_TRANSFERS: dict[int, Transfer] = {ColorTrc.SMPTE2084: "pq", ColorTrc.ARIB_STD_B67: "hlg"}
# The default rounding darkens night frames by one level.
ACCURATE_SCALING = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

type Reserve = Callable[[Path], AbstractContextManager[Path]]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@contextmanager
def open_video(path: Path) -> Iterator[InputContainer]:
    """Open `path` for demuxing. FFmpeg errors within the block become a `HeliosError` that names it."""
    try:
        with path.open("rb") as file:
            check_mp4_boxes(file)
            file.seek(0)
            # Given a file rather than a name, and only these formats, FFmpeg follows no URL or playlist.
            with av.open(file, "r", options={"format_whitelist": DEMUXERS}) as container:
                if not container.streams.video:
                    raise HeliosError("it has no video stream")
                check_size(container.streams.video[0].cctx.width, container.streams.video[0].cctx.height)
                yield container
    except WriteError:
        raise
    except (av.FFmpegError, OSError, HeliosError) as error:
        raise HeliosError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def has_helios_comment(path: Path) -> bool:
    """Return whether the container's metadata says that helios wrote the video at `path`."""
    with suppress(HeliosError), open_video(path) as container:
        return any(key.lower() == "comment" and value == SOFTWARE for key, value in container.metadata.items())
    return False


@contextmanager
def create_video(path: Path, reserve: Reserve = atomic_write) -> Iterator[OutputContainer]:
    """Open `path`, whose suffix must be a key of `CONTAINERS`, for muxing through the temporary file of `reserve`."""
    with ExitStack() as stack:
        with wrap_write_errors(path):
            temporary_path = stack.enter_context(reserve(path)).absolute()
            container = stack.enter_context(av.open(str(temporary_path), "w", CONTAINERS[path.suffix.lower()]))
        container.metadata["comment"] = SOFTWARE
        yield container
        with wrap_write_errors(path):
            stack.close()


def add_h264_stream(container: OutputContainer, width: int, height: int, rate: av.AVRational | int) -> av.VideoStream:
    """Add a limited-range BT.709 stream of `rate` frames per second. Odd sizes use 4:4:4 chroma."""
    stream = container.add_stream("libx264", rate, X264)
    assert isinstance(stream, av.VideoStream)
    context = stream.cctx
    context.width, context.height = width, height
    context.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
    context.colorspace = context.color_primaries = context.color_trc = BT709
    context.color_range = ColorRange.MPEG
    return stream


def to_video_frame(pixels: np.ndarray, stream: av.VideoStream) -> av.VideoFrame:
    """Convert uint8 RGB `pixels` (H, W, 3) to the pixel format of `stream`."""
    color_options = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
    return frame.reformat(format=stream.cctx.pix_fmt, interpolation=ACCURATE_SCALING, **color_options)


def get_display_matrix(frame: av.VideoFrame) -> list[int] | None:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return np.frombuffer(bytes(side_data), np.int32).tolist() if side_data else None


def get_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether the display matrix transposes `frame`, and then its step (1 or -1) along rows and columns."""
    a, b, _, c, d, *_ = get_display_matrix(frame) or (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    row_sign, column_sign = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if row_sign < 0 else 1, -1 if column_sign < 0 else 1


def get_oriented_pixels(frame: av.VideoFrame) -> np.ndarray:
    """Return `frame` as uint8 sRGB (H, W, 3), rotated and mirrored as a player shows it."""
    is_untagged_hd = frame.colorspace == UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
    colorspace, transfer = Colorspace.ITU709 if is_untagged_hd else None, HDR_TRANSFERS.get(frame.color_trc)
    rgb = frame.reformat(
        format="rgb48le" if transfer else "rgb24", src_colorspace=colorspace, interpolation=ACCURATE_SCALING
    )
    pixels = tone_map(rgb.to_ndarray(), transfer) if transfer else rgb.to_ndarray()
    is_transposed, row_step, column_step = get_orientation(frame)
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step])


def restore_orientation(upright: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Return `upright` (H, W, 3) in the stored orientation of `frame`."""
    is_transposed, row_step, column_step = get_orientation(frame)
    pixels = upright[::row_step, ::column_step]
    return pixels.swapaxes(0, 1) if is_transposed else pixels


def read_key_frames(path: Path, max_count: int) -> Iterator[np.ndarray]:
    """Yield the first `max_count` key frames of the video at `path`, as `get_oriented_pixels` returns them."""
    with open_video(path) as container:
        container.streams.video[0].cctx.skip_frame = "NONKEY"
        yield from map(get_oriented_pixels, islice(container.decode(video=0), max_count))
