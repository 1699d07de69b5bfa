"""Muxing of the interpolated video with the input's other streams, tags and chapters."""

import heapq
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.stream import Discard, Disposition

from longflow.errors import LongflowError
from longflow.vfi.video.frame_range import FrameRange
from longflow.vfi.video.location import LOCATION_TAG, contains_coordinates
from longflow.vfi.video.transcode import TimeMapping, add_output_stream, get_codec_name, select_encoder
from longflow.video import Video
from longflow.video.encoder import EncoderConfig
from longflow.video.ffmpeg import open_input, to_file_url, to_fraction, translate_ffmpeg_errors

log = logging.getLogger(__name__)

_FORMAT_NAMES = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_STALE_TAG = re.compile(
    "(encoder|major_brand|minor_version|compatible_brands|vendor_id|rotate|duration|bps|timecode|alpha_mode"
    "|number_of_.*|_statistics_.*)(-...)?",
    re.IGNORECASE,
)
_MAX_TIMECODE_RATE = 255  # QuickTime stores it in one byte


class _OpenOutput(NamedTuple):
    """An output container whose header is written."""

    output: av.container.OutputContainer
    packet_iterators: list[Iterator[Any]]  # the packets of each stream
    messages: list[str]


@dataclass(frozen=True)
class Muxer:
    """Writes output files for one range of an input."""

    frame_range: FrameRange
    encoder_config: EncoderConfig
    time_stretch: Fraction
    stream_types: frozenset[str]
    """The stream types to keep, out of "audio" and "subtitle"."""
    keep_location: bool

    @property
    def video(self) -> Video:
        """Return the input."""
        return self.frame_range.video

    def dry_run(self, path: Path) -> None:
        """Write only a header to `path` and log how each stream is handled, so that errors come early."""
        with self._open_output(path, []) as open_output:
            for message in open_output.messages:
                log.info(message)

    def write(self, path: Path, read_packets: Callable[[], Iterator[Any]]) -> None:
        """Write the encoded video of `read_packets()` to `path`, interleaved with the other streams."""
        with self._open_output(path, read_packets()) as (output, packet_iterators, _):
            for packet in heapq.merge(
                *packet_iterators, key=lambda packet: (packet.dts or 0) * float(packet.time_base)
            ):
                output.mux(packet)

    @contextmanager
    def _open_output(self, path: Path, packets: Iterable[Any]) -> Iterator[_OpenOutput]:
        suffix = self.encoder_config.container
        remedy = "Choose a .mkv file or another --codec, or add --no-audio or --no-subtitles"
        with ExitStack() as stack:
            stack.enter_context(translate_ffmpeg_errors(f"Cannot write this video as {suffix}", remedy))
            source = (
                None
                if self.video.stream_index is None
                else stack.enter_context(open_input(self.video.files[0]))
            )
            tags = self._filter_tags(source.metadata) if source else {}
            # MP4 has boxes for the standard tags only; phones write theirs as com.apple... or com.android...
            flags = "+faststart" + "+use_metadata_tags" * any("." in key for key in tags)
            options = {"movflags": flags} if suffix in (".mp4", ".mov") else {}
            output = stack.enter_context(
                av.open(to_file_url(path), "w", _FORMAT_NAMES[suffix], None, options)
            )
            output.metadata.update(tags)
            video_stream = self.encoder_config.add_stream(output)
            time_mapping = self._create_time_mapping(source)
            packet_iterators, messages = [self._delay_packets(packets, video_stream, time_mapping)], []
            if source:
                self._copy_stream_metadata(video_stream, source.streams[self.video.stream_index or 0])
                timecode = self.frame_range.get_timecode(self.encoder_config.rate)
                if timecode and self.encoder_config.rate <= _MAX_TIMECODE_RATE:
                    video_stream.metadata["timecode"] = timecode
                output.set_chapters(list(_retime_chapters(source.chapters(), time_mapping)))
                messages = self._add_other_streams(source, output, time_mapping, stack, packet_iterators)
            output.start_encoding()
            yield _OpenOutput(output, packet_iterators, messages)

    def _create_time_mapping(self, source: Any) -> TimeMapping:
        start, end = self.frame_range.start, self.frame_range.end
        source_start = Fraction(source.start_time or 0, av.time_base) if source else Fraction(0)
        origin = max(min(source_start, self.video.start_time), Fraction(0))
        return TimeMapping(
            self.video.start_time + start if start else origin,
            self.time_stretch,
            end=None if end is None else self.video.start_time + end,
            is_trimmed=self.frame_range.is_partial,
        )

    def _add_other_streams(
        self,
        source: Any,
        output: Any,
        time_mapping: TimeMapping,
        stack: ExitStack,
        packet_iterators: list[Iterator[Any]],
    ) -> list[str]:
        """Add the input's other streams to `output`, and their packets to `tracks`."""
        messages, suffix = [], self.encoder_config.container
        for stream in source.streams:
            name = f"Stream {stream.index} ({stream.type})"
            if stream.type == "attachment" and suffix == ".mkv":  # the subtitles' fonts
                output.add_stream_from_template(stream)
            elif stream.type in self.stream_types and self._is_location_track(stream):
                messages.append(f"{name} holds GPS coordinates and is dropped; --keep-location keeps it.")
            elif stream.type in self.stream_types:
                encoder = select_encoder(stream, suffix, time_mapping)
                _check_convertible(stream, encoder, suffix)
                output_stream, packets = add_output_stream(
                    self._open_single_stream(stream.index, stack), output, encoder, time_mapping
                )
                self._copy_stream_metadata(output_stream, stream)
                packet_iterators.append(packets)
                if stream.type == "audio" and time_mapping.time_stretch != 1:
                    messages.append(
                        f"{name} is stretched {float(time_mapping.time_stretch):g} times, at constant pitch."
                    )
                elif encoder and time_mapping.is_trimmed and stream.type == "audio":
                    messages.append(f"{name} is cut to the range and encoded as {encoder}.")
                elif encoder:
                    messages.append(
                        f"{name} is converted from {get_codec_name(stream)} to {encoder}, for {suffix}."
                    )
            elif stream.index != self.video.stream_index and "timecode" not in stream.metadata:
                messages.append(f"{name} is dropped.")
        if not self.keep_location and any(map(LOCATION_TAG.search, source.metadata)):
            messages.append("Location tags are dropped; --keep-location keeps them.")
        return messages

    def _is_location_track(self, stream: Any) -> bool:
        if self.keep_location or stream.type != "subtitle":
            return False
        with ExitStack() as stack:
            return contains_coordinates(self._open_single_stream(stream.index, stack))

    def _open_single_stream(self, index: int, stack: ExitStack) -> Any:
        streams = stack.enter_context(open_input(self.video.files[0])).streams
        for stream in streams:
            if stream.index != index:
                stream.discard = Discard.all
        return streams[index]

    def _delay_packets(self, packets: Iterable[Any], stream: Any, time_mapping: TimeMapping) -> Iterator[Any]:
        """Offset `packets`, since the video may start later than the audio."""
        delay = round(
            max(self.video.start_time - time_mapping.origin, Fraction(0))
            * time_mapping.time_stretch
            / self.encoder_config.tick
        )
        for packet in packets:
            packet.pts, packet.dts = packet.pts + delay, packet.dts + delay
            packet.stream = stream
            yield packet

    def _copy_stream_metadata(self, output_stream: Any, stream: Any) -> None:
        output_stream.metadata.clear()
        output_stream.metadata.update(self._filter_tags(stream.metadata))
        output_stream.disposition = stream.disposition & ~Disposition.attached_pic

    def _filter_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        kept = {key: value for key, value in tags.items() if not _STALE_TAG.fullmatch(key)}
        return {
            key: value for key, value in kept.items() if self.keep_location or not LOCATION_TAG.search(key)
        }


def _retime_chapters(chapters: Iterable[Any], time_mapping: TimeMapping) -> Iterator[Any]:
    for chapter in chapters:
        time_base = to_fraction(chapter["time_base"])
        if interval := time_mapping.map_interval(chapter["start"], chapter["end"], time_base):
            yield {**chapter, "start": max(interval[0], 0), "end": max(interval[1], 0)}


def _check_convertible(stream: Any, encoder: str | None, suffix: str) -> None:
    decoder = stream.codec_context
    if encoder and (decoder is None or decoder.codec.bitmap_sub):
        flag = "--no-audio" if stream.type == "audio" else "--no-subtitles"
        raise LongflowError(
            f"Stream {stream.index} ({stream.type}) is {get_codec_name(stream)}, which {suffix} cannot hold "
            f"and which cannot be converted; choose a .mkv file, or add {flag}."
        )
