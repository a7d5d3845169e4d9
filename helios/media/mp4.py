"""The top-level boxes of MP4 and MOV files, which show a truncation that FFmpeg reads as the end of the file."""

import os
from typing import BinaryIO

from helios.core.errors import HeliosError

HEADER_SIZE = 8
MEDIA_BOXES = (b"styp", b"sidx", b"emsg", b"prft", b"moof", b"mdat")  # those of a fragment, in order


def check_mp4_boxes(file: BinaryIO) -> None:
    """Raise `HeliosError` if `file` ends inside a fragment or its media data. Other formats and trailers pass."""
    file_size, offset, box_types = file.seek(0, os.SEEK_END), 0, [b""]
    while offset + HEADER_SIZE <= file_size:
        file.seek(offset)
        size, box_type = int.from_bytes(file.read(4)), file.read(4)
        if size == 1:  # a 64-bit size follows
            size = int.from_bytes(file.read(8).ljust(8, b"\xff"))
        if size < HEADER_SIZE or not box_type.isalnum():  # the box extends to the end of the file, or is no box
            return
        box_types.append(box_type)
        offset += size
    is_cut_in_box = offset > file_size and box_types[-1] in MEDIA_BOXES
    is_cut_in_header = offset < file_size and b"moof" in box_types and box_types[-1] in MEDIA_BOXES
    if is_cut_in_box or is_cut_in_header or box_types[-1] == b"moof":
        raise HeliosError(f"it is truncated: it ends inside its media data, after {file_size} bytes")
