"""Re-encoding a video with new pixels, keeping its timing, orientation and audio."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from helios.core.errors import HeliosError
from helios.core.files import wrap_write_errors
from helios.media.video import add_h264_stream, get_display_matrix, restore_orientation, to_video_frame

# Audio codecs that are copied into each container. Matroska takes any that FFmpeg can mux into it.
MP4_AUDIO = {"aac", "mp3", "ac3", "eac3", "alac", "pcm_s16le", "pcm_s24le"}
COPIED_AUDIO = {"mp4": MP4_AUDIO | {"opus", "flac"}, "mov": MP4_AUDIO | {"pcm_s16be", "pcm_alaw", "pcm_mulaw"}}
AAC_RATE = 48_000
DURATION_TOLERANCE = 2.5  # frames


class Transcoder:
    """Decodes the frames of `source`, and encodes their replacements and the audio to `output`, the file at `path`."""

    def __init__(self, source: InputContainer, output: OutputContainer, path: Path) -> None:
        self.source, self.output, self.path, self.input_stream = source, output, path, source.streams.video[0]
        self.demuxer = source.format.name.split(",")[0]
        # Other containers store codecs in other framings, and may start their clock hours from zero.
        self.is_remuxable = self.demuxer in ("mov", "matroska")
        self.start = Fraction(0 if self.is_remuxable else source.start_time or 0, av.time_base)
        self.time_base = self.input_stream.time_base or Fraction(1, 90_000)
        codec, rate = self.input_stream.cctx, self.input_stream.guessed_rate or 25
        codec.thread_type = "AUTO"
        self.frame_interval = 1 / float(rate)
        self.output_stream = add_h264_stream(output, codec.width, codec.height, rate)
        self.output_stream.time_base = self.output_stream.cctx.time_base = self.time_base
        if self.input_stream.sample_aspect_ratio:
            self.output_stream.cctx.sample_aspect_ratio = self.input_stream.sample_aspect_ratio
        decodable = (stream for stream in source.streams.audio if stream.cctx)
        self.audio_streams = {stream.index: self.add_audio_stream(stream) for stream in decodable}

    def add_audio_stream(self, stream: av.AudioStream) -> tuple[av.AudioStream, bool]:
        """Return the output's stream for `stream`, and whether it is a copy rather than AAC."""
        codecs = COPIED_AUDIO.get(self.output.format.name) or self.output.supported_codecs
        if self.is_remuxable and stream.cctx.codec.canonical_name in codecs:
            return self.output.add_stream_from_template(stream), True
        return self.output.add_stream("aac", AAC_RATE, layout="mono" if stream.cctx.channels == 1 else "stereo"), False

    def convert_audio(self, packet: av.Packet) -> Iterator[av.Packet]:
        stream, is_copy = self.audio_streams[packet.stream_index]
        if not is_copy:
            for frame in packet.decode():
                frame.pts = None if frame.pts is None else frame.pts - round(self.start / frame.time_base)
                yield from stream.encode(frame)
        elif packet.size:
            packet.stream = stream
            yield packet

    def get_progress(self, frame: av.VideoFrame) -> float:
        """Return the position of `frame`, from 0 at the first frame to 1 at the last."""
        length = self.input_stream.duration or (self.source.duration or 0) / av.time_base / self.time_base
        if not length:
            raise HeliosError("its container gives no duration, which --ramp needs")
        elapsed = (frame.pts or 0) - (self.input_stream.start_time or 0)
        return min(max(float(elapsed / max(length - frame.duration, 1)), 0), 1)

    def check_length(self, packet_count: int, end_time: float) -> None:
        """Raise `HeliosError` if less was demuxed than the container should play. Streaming formats do not say."""
        if self.demuxer == "mov":  # the index has the edit list applied, unlike the frame count
            if packet_count < (expected_count := len(self.input_stream.index_entries)):
                raise HeliosError(f"it is truncated: {packet_count} of its {expected_count} frames are there")
        elif self.demuxer in ("matroska", "flv", "avi"):
            duration = (self.source.duration or 0) / av.time_base
            if self.demuxer == "avi":  # FFmpeg scales the duration of an AVI file to its size
                duration = float(self.input_stream.frames * self.time_base)
            if end_time < duration - DURATION_TOLERANCE * self.frame_interval:
                raise HeliosError(f"it is truncated: {end_time:.2f} of its {duration:.2f} seconds are there")

    def decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the source's frames with increasing timestamps, and write the audio that lies between them."""
        audio_packets, packet_count, end_time, previous_pts = list[av.Packet](), 0, 0.0, None
        for packet in self.source.demux():
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index in self.audio_streams:
                audio_packets += self.convert_audio(packet)
            elif packet.stream is self.input_stream:
                packet_count += packet.size > 0
                for frame in self.input_stream.decode(packet):
                    if previous_pts is None:
                        if matrix := get_display_matrix(frame):
                            self.output_stream.set_display_matrix(matrix)
                        frame.pts = frame.pts or 0
                    elif (
                        frame.pts is None
                        or frame.pts <= previous_pts
                        or (self.demuxer == "avi" and self.input_stream.cctx.has_b_frames)
                    ):
                        frame.pts = previous_pts + max(round(self.frame_interval / self.time_base), 1)
                    previous_pts = frame.pts
                    yield frame
            if previous_pts is not None:  # the first packet writes the header, which holds the display matrix
                with wrap_write_errors(self.path):
                    self.output.mux(audio_packets)
                audio_packets = []
        self.check_length(packet_count, end_time)
        if previous_pts is None:
            raise HeliosError("it has no frames")

    def write(self, upright: np.ndarray, source_frame: av.VideoFrame) -> None:
        """Encode uint8 RGB `upright` (H, W, 3) with the orientation and the timing of `source_frame`."""
        frame = to_video_frame(restore_orientation(upright, source_frame), self.output_stream)
        frame.pts = (source_frame.pts or 0) - round(self.start / self.time_base)
        frame.time_base, frame.duration = self.time_base, source_frame.duration
        with wrap_write_errors(self.path):
            self.output.mux(self.output_stream.encode(frame))

    def flush(self) -> None:
        with wrap_write_errors(self.path):
            self.output.mux(self.output_stream.encode())
            for stream, is_copy in self.audio_streams.values():
                self.output.mux([] if is_copy else stream.encode())
