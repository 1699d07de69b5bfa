"""Output to a video file: encoded in segments that survive a kill, then muxed without re-encoding."""

import struct
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, Final, NoReturn

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from longflow.errors import LongflowError
from longflow.io.atomic import get_partial_path
from longflow.vfi.video.timing import OutputTimestamp
from longflow.video.encoder import EncoderConfig
from longflow.video.ffmpeg import translate_ffmpeg_errors

SEGMENT_FRAME_COUNT = 60  # the most that a kill loses; each segment costs a keyframe
_PACKET_HEADER = struct.Struct("<qq?I")  # pts, duration, is_keyframe, size in bytes
_ALPHA_SIDE_DATA: Final = "matroska_block_additional"  # VP8 and VP9; stored like a second packet

PacketReader = Callable[[], Iterator[Any]]


class VideoWriter:
    """Appends to the segments in `directory`, each named for its first frame, with one packet a frame."""

    def __init__(
        self,
        directory: Path,
        encoder_config: EncoderConfig,
        time_stretch: Fraction,
        mux: Callable[[Path, PacketReader], None],
    ) -> None:
        self._directory, self._config = directory, encoder_config
        self._time_stretch, self._mux = time_stretch, mux
        self._segment: _Segment | None = None
        self.frame_count, self._last_pts = 0, -1
        for packet in self._read_packets():
            self.frame_count, self._last_pts = self.frame_count + 1, max(packet.pts, self._last_pts)

    def write(self, av_frame: av.VideoFrame, timestamp: OutputTimestamp) -> None:
        """Encode the next frame."""
        times = timestamp.seconds, timestamp.seconds + timestamp.duration
        start, end = (round(seconds * self._time_stretch / self._config.tick) for seconds in times)
        self._last_pts = max(start, self._last_pts + 1)
        segment, self._segment = self._segment, None  # so that `close` discards a segment that failed
        message = f"{self._config.encoder} cannot encode these frames"
        with translate_ffmpeg_errors(message, "Choose another --codec"):
            segment = segment or _Segment(self._get_path(self.frame_count), self._config)
            segment.encode(self._config.prepare_frame(av_frame, self._last_pts), max(end - self._last_pts, 1))
        self._segment, self.frame_count = segment, self.frame_count + 1
        if self.frame_count % SEGMENT_FRAME_COUNT == 0:
            self.close()

    def close(self) -> None:
        """Flush the open segment to disk."""
        segment, self._segment = self._segment, None
        if segment:
            segment.close()

    def finish(self, output_path: Path) -> None:
        """Mux all segments and the input's other streams into `output_path`."""
        muxed_path = self._directory.with_name(".muxed")
        delay = max((packet.dts - packet.pts for packet in self._read_packets()), default=0)
        self._mux(muxed_path, lambda: self._read_packets(delay))
        muxed_path.replace(output_path)

    def _read_packets(self, decode_delay: int = 0) -> Iterator[Any]:
        """Yield packets whose DTS are the sorted PTS minus `decode_delay`, which B-frames require."""
        frame_count = 0
        while (path := self._get_path(frame_count)).exists():
            timestamps = sorted(packet.pts for packet in self._read_segment(path))
            for packet, timestamp in zip(self._read_segment(path), timestamps, strict=True):
                packet.dts = timestamp - decode_delay
                yield packet
            frame_count += len(timestamps)

    def _read_segment(self, path: Path) -> Iterator[Any]:
        with path.open("rb") as file:
            while True:
                packet = _read_packet(file, self._config.tick)
                if self._config.has_alpha_side_data:
                    alpha = _read_packet(file, self._config.tick)
                    data_type = packet_sidedata_type_from_literal(_ALPHA_SIDE_DATA)
                    side_data = PacketSideData(data_type, alpha.size)  # type: ignore[call-arg]
                    side_data.update(bytes(alpha))
                    packet.set_sidedata(side_data)
                yield packet
                if not file.peek(1):
                    break

    def _get_path(self, first_frame: int) -> Path:
        return self._directory / f"{first_frame:09d}.packets"


class _Segment:
    def __init__(self, path: Path, config: EncoderConfig) -> None:
        self._path, self._config, self._encoder = path, config, config.open_encoder()
        self._durations: dict[int | None, int] = {}  # by pts; not every encoder copies them to its packets
        get_partial_path(path).write_bytes(b"")

    def encode(self, av_frame: av.VideoFrame, duration: int) -> None:
        self._durations[av_frame.pts] = duration
        self._write_packets(self._encoder.encode(av_frame))

    def close(self) -> None:
        self._write_packets(self._encoder.encode())
        if self._durations:
            self._reject_encoder()
        get_partial_path(self._path).replace(self._path)

    def _write_packets(self, packets: Iterable[Any]) -> None:
        with get_partial_path(self._path).open("ab") as file:
            for packet in packets:
                duration = self._durations.pop(packet.pts, None) or self._reject_encoder()
                parts = [packet]
                if self._config.has_alpha_side_data:
                    parts.append(packet.get_sidedata(_ALPHA_SIDE_DATA))
                for data in map(bytes, parts):
                    file.write(_PACKET_HEADER.pack(packet.pts, duration, packet.is_keyframe, len(data)))
                    file.write(data)

    def _reject_encoder(self) -> NoReturn:
        raise LongflowError(
            f"{self._config.encoder} does not return one packet for each frame with these options; change "
            "--codec or --encoder-option."
        )


def _read_packet(file: BinaryIO, time_base: Fraction) -> Any:
    header = file.read(_PACKET_HEADER.size)
    if len(header) == _PACKET_HEADER.size:
        pts, duration, is_keyframe, size = _PACKET_HEADER.unpack(header)
        packet: Any = av.Packet(size)
        if size and file.readinto(packet) == size:  # type: ignore[attr-defined]
            packet.pts, packet.dts, packet.duration = pts, pts, duration
            packet.time_base, packet.is_keyframe = time_base, is_keyframe
            return packet
    raise LongflowError(f"Segment {file.name} is corrupt; delete it, and run the command again.")
