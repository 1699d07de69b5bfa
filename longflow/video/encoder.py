"""Select and configure a video encoder for a container and a source format."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
from av.codec.codec import find_best_pix_fmt_of_list
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.video.ffmpeg import translate_ffmpeg_errors
from longflow.video.frame_format import FrameFormat

# It divides the frame duration at 24, 25, 30 and 60 fps and at their NTSC variants.
DEFAULT_TIME_BASE = Fraction(1, 120_000)
_GRAY_FORMATS = "gray", "gray10le", "gray12le", "gray16le"
# Hardware encoders accept RGBA too, and discard the alpha.
_ALPHA_ENCODERS = re.compile("prores.*|libvpx.*|ffv1|a?png|qtrle|utvideo|cfhd|magicyuv|(ffv)?huff(yuv)?")
_HARDWARE_FORMATS = re.compile(
    "cuda|qsv|vaapi|vulkan|amf|d3d.*|dxva.*|drm.*|videotoolbox.*|mediacodec|opencl"
)
_RATE_CONTROL_OPTIONS = {"b", "crf", "cq", "qp", "global_quality", "lossless"}
_BITS_PER_PIXEL = 0.5  # for encoders without a constant-quality mode; FFmpeg's default is 200 kbit/s
_LOSSLESS_REMEDY = "use --codec ffv1 and a .mkv file"


@dataclass(frozen=True)
class _CodecSpec:
    encoder: str
    options: Mapping[str, str]
    default_crf: int | None = None  # visually lossless; None if the codec has no CRF
    max_crf: int = 0
    lossless_options: Mapping[str, str] | None = None
    requires_even_size: bool = False  # if chroma is subsampled
    supports_high_bit_depth: bool = True  # in PyAV's build
    supports_full_range: bool = True
    hdr_parameters: tuple[str, str, str] | None = None  # the option, and its two keys for `FrameFormat.hdr`
    crf_option: str = "crf"
    tags: Mapping[str, str] = field(default_factory=dict)  # FourCC by container suffix


# The presets are fast because, on a CPU, the encoder competes with the network. Without B-frames, packets
# are in display order, so separately encoded segments can be concatenated. x264's mbtree would lower the
# quality at the end of each segment.
_X265_PARAMS = "log-level=none:bframes=0"
_CODECS = {
    "h264": _CodecSpec(
        "libx264",
        {"preset": "veryfast", "x264-params": "bframes=0:stitchable=1:mbtree=0"},
        default_crf=12,
        max_crf=51,
        lossless_options={"qp": "0"},
        requires_even_size=True,
        hdr_parameters=("x264-params", "mastering-display", "cll"),
    ),
    "hevc": _CodecSpec(
        "libx265",
        {"preset": "veryfast", "x265-params": _X265_PARAMS},
        default_crf=14,
        max_crf=51,
        lossless_options={"x265-params": f"{_X265_PARAMS}:lossless=1"},
        requires_even_size=True,
        hdr_parameters=("x265-params", "master-display", "max-cll"),
        tags={".mp4": "hvc1", ".mov": "hvc1"},  # Apple's players reject FFmpeg's default
    ),
    "vp9": _CodecSpec(
        "libvpx-vp9",
        {"b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"},
        default_crf=14,
        max_crf=63,
        lossless_options={"lossless": "1"},
        supports_high_bit_depth=False,
    ),
    "av1": _CodecSpec(
        "libsvtav1",
        {"preset": "10"},
        default_crf=16,
        max_crf=63,
        hdr_parameters=("svtav1-params", "mastering-display", "content-light"),
    ),
    "prores": _CodecSpec("prores_ks", {}, supports_full_range=False),
    "ffv1": _CodecSpec("ffv1", {}, lossless_options={}),
}
_ALPHA_CODECS = {".mov": "prores", ".mkv": "ffv1", ".webm": "vp9"}  # the defaults for a source with alpha
CONTAINERS = {  # codecs by suffix; the default is the first that preserves the source's bit depth
    ".mp4": ("h264", "hevc", "av1", "vp9"),
    ".mov": ("h264", "hevc", "prores"),
    ".mkv": tuple(_CODECS),
    ".webm": ("vp9", "av1"),
}


@dataclass(frozen=True)
class EncoderConfig:
    """The resolved settings of a video stream. Field names are keys in stored resume records."""

    container: str
    """The file suffix."""
    encoder: str
    options: Mapping[str, str]
    tag: str | None
    """The FourCC, if FFmpeg's default is overridden."""
    layout: FrameFormat
    """The format of the encoded frames."""
    rate: Fraction
    """In frames per second."""
    tick: Fraction
    """The time base, in seconds."""

    @classmethod
    def select(
        cls,
        path: StrPath,
        source: FrameFormat,
        rate: Fraction,
        time_base: Fraction = DEFAULT_TIME_BASE,
        codec: str | None = None,
        crf: int | None = None,
        *,
        pixel_format: str | None = None,
        encoder_options: Mapping[str, str] | None = None,
    ) -> Self:
        """Select settings for `path` that preserve the format `source` if possible. `crf=0` is lossless.

        `codec` is a value in `CONTAINERS`, or the name of any video encoder.
        """
        suffix = get_container_suffix(path)
        codec = _select_codec(codec, suffix, source)
        spec = _CODECS.get(codec) or _describe_encoder(codec, source, rate)
        is_lossless = crf == 0 or codec == "ffv1"
        options = _build_options(codec, spec, crf, source, encoder_options or {})
        is_rgb = source.is_rgb and is_lossless if pixel_format is None else "rgb" in pixel_format
        encoder = "libx264rgb" if codec == "h264" and is_rgb else spec.encoder
        if encoder not in av.codecs_available:
            raise LongflowError(f"This PyAV was built without {encoder}; select another --codec.")
        can_hold_alpha = bool(_ALPHA_ENCODERS.fullmatch(encoder)) and suffix != ".mp4"
        if pixel_format:
            _check_pixel_format(pixel_format, encoder, source, can_hold_alpha)
        else:
            source = source.with_alpha(source.has_alpha and can_hold_alpha)
        target = source.with_pixel_format(
            pixel_format or _select_pixel_format(source, encoder, spec, is_lossless)
        )
        if not spec.supports_full_range:
            target = replace(target, range=int(ColorRange.MPEG))
        if target.format.startswith("yuvj") or encoder == "mjpeg":
            target = replace(target, range=int(ColorRange.JPEG))
        if is_lossless and not pixel_format and not _is_lossless_conversion(source, target):
            raise LongflowError(
                f"{codec} cannot encode {source.width}x{source.height} {source.format} without loss; "
                f"{_LOSSLESS_REMEDY}."
            )
        if encoder in ("mpeg1video", "mpeg2video"):  # they take their frame rate from the time base
            time_base = 1 / rate
        return cls(suffix, encoder, options, spec.tags.get(suffix), target, rate, time_base)

    @property
    def has_alpha_side_data(self) -> bool:
        """Return whether each packet carries its alpha as side data."""
        return self.layout.has_alpha and self.encoder.startswith("libvpx")

    def check_encoder(self) -> None:
        """Raise LongflowError if the encoder cannot start, or does not know one of `options`."""
        layout = self.layout
        message = f"Cannot start {self.encoder} for {layout.width}x{layout.height} {layout.format}"
        remedy = f"Check its options ({', '.join(f'{key}={value}' for key, value in self.options.items())})"
        if av.Codec(self.encoder, "w").hardware_configs:
            remedy = "It needs its GPU and a recent driver. " + remedy
        with translate_ffmpeg_errors(message, remedy):
            unused_options = self.open_encoder().options
        if unused_options:
            raise LongflowError(
                f"--encoder-option sets {', '.join(unused_options)}, which {self.encoder} does not have; "
                f"`ffmpeg -h encoder={self.encoder}` lists its options."
            )

    def add_stream(self, container: av.container.OutputContainer) -> av.VideoStream:
        """Add a video stream with these settings to `container`, and return it."""
        try:
            stream: Any = container.add_stream(self.encoder, self.rate)
        except ValueError as error:
            raise LongflowError(
                f"{self.container} cannot hold {self.encoder}; choose a .mkv file."
            ) from error
        self._configure_context(stream.codec_context)
        stream.time_base = self.tick
        if self.tag:
            stream.codec_context.codec_tag = self.tag
        return stream  # type: ignore[no-any-return]

    def open_encoder(self) -> av.VideoCodecContext:
        """Open a standalone encoder whose packets are valid for the stream from `add_stream`."""
        context: Any = av.CodecContext.create(self.encoder, "w")
        context.flags |= av.codec.context.Flags.global_header
        self._configure_context(context)
        context.open()
        return context  # type: ignore[no-any-return]

    def prepare_frame(self, av_frame: av.VideoFrame, pts: int) -> av.VideoFrame:
        """Convert `av_frame` to the encoded format and set its timestamp to `pts` time base units."""
        av_frame = self.layout.convert_frame(av_frame)
        av_frame.pts, av_frame.time_base = pts, self.tick
        av_frame.pict_type = PictureType.NONE  # otherwise the encoder reuses a decoded frame's type
        return av_frame

    def _configure_context(self, context: Any) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # errors only; no encoder option disables SVT-AV1's banner
        frame_format = self.layout
        context.options, context.thread_type = dict(self.options), "AUTO"
        context.width, context.height = frame_format.width, frame_format.height
        context.pix_fmt = frame_format.format
        context.framerate, context.time_base = self.rate, self.tick
        context.colorspace, context.color_range = frame_format.matrix, frame_format.range
        context.color_primaries, context.color_trc = frame_format.primaries, frame_format.transfer
        context.chroma_sample_location = frame_format.chroma_location
        if frame_format.aspect:
            context.sample_aspect_ratio = frame_format.aspect


def get_container_suffix(path: StrPath) -> str:
    """Return the lowercase suffix of `path`. Raise LongflowError unless it is a key of `CONTAINERS`."""
    suffix = Path(path).suffix.lower()
    if suffix not in CONTAINERS:
        raise LongflowError(
            f"{path} has the unsupported video suffix {suffix!r}; expected one of {', '.join(CONTAINERS)}."
        )
    return suffix


def find_closest_format(candidates: list[str], pixel_format: str) -> str:
    """Return the one of `candidates` that loses least of `pixel_format`."""
    closest: Any = find_best_pix_fmt_of_list(candidates, pixel_format, has_alpha=True)[0]
    return str(closest.name)


def _select_codec(codec: str | None, suffix: str, source: FrameFormat) -> str:
    """Return a key of `_CODECS`, or the name of another encoder."""
    codecs = CONTAINERS[suffix]
    if codec is None and source.has_alpha and suffix in _ALPHA_CODECS:
        return _ALPHA_CODECS[suffix]
    codec = codec or next(
        name for name in codecs if source.bit_depth <= 8 or _CODECS[name].supports_high_bit_depth
    )
    codec = next((name for name, spec in _CODECS.items() if spec.encoder == codec), codec)
    if codec in _CODECS and codec not in codecs:
        raise LongflowError(f"--codec is {codec}; {suffix} supports the codecs {', '.join(codecs)}.")
    return codec


def _describe_encoder(name: str, source: FrameFormat, rate: Fraction) -> _CodecSpec:
    """Return defaults of high quality for an encoder that is not in `_CODECS`."""
    try:
        codec = av.Codec(name, "w")
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise LongflowError(
            f"--codec is {name}; expected one of {', '.join(_CODECS)}, or a video encoder of this PyAV, "
            "which `python -m av --codecs` lists."
        )
    tags = _CODECS["hevc"].tags if codec.canonical_name == "hevc" else {}
    spec = _CodecSpec(codec.name, {}, requires_even_size=True, tags=tags)
    if codec.name.endswith("_nvenc"):
        options = {"rc": "vbr", "b": "0", "bf": "0"}
        return replace(spec, options=options, default_crf=16, max_crf=51, crf_option="cq")
    options = {"b": str(round(_BITS_PER_PIXEL * source.width * source.height * rate))}
    if any(option.name == "crf" for option in av.CodecContext.create(codec).supported_options.private):
        return replace(spec, options=options, default_crf=12, max_crf=63)
    return replace(spec, options=options)


def _build_options(
    codec: str, spec: _CodecSpec, crf: int | None, source: FrameFormat, overrides: Mapping[str, str]
) -> dict[str, str]:
    options = dict(spec.options)
    if crf is not None or not _RATE_CONTROL_OPTIONS & overrides.keys():  # a default CRF would override them
        options |= _get_quality_options(codec, spec, crf)
    if spec.hdr_parameters:
        option, *keys = spec.hdr_parameters
        values = [_to_svt_mastering_display(source.hdr[0]), source.hdr[1]] if codec == "av1" else source.hdr
        for key, value in zip(keys, values, strict=True):
            if value:
                _append_parameters(options, option, f"{key}={value}")
    if codec == "hevc":
        options["x265-params"] += _get_x265_ctu_parameter(source)
    for key, value in overrides.items():
        if key.endswith("-params"):
            _append_parameters(options, key, value)
        else:
            options[key] = str(value)
    return options


def _append_parameters(options: dict[str, str], key: str, parameters: str) -> None:
    options[key] = f"{options[key]}:{parameters}" if key in options else parameters


def _to_svt_mastering_display(text: str) -> str:
    """Convert x265's integers, in units of 0.00002 and 0.0001 cd/m^2, to the decimals of SVT-AV1."""
    return "".join(
        f"{name}({int(first) / scale:.5f},{int(second) / scale:.5f})"
        for name, first, second in re.findall(r"(\w+)\((\d+),(\d+)\)", text)
        for scale in [10_000 if name == "L" else 50_000]
    )


def _get_quality_options(codec: str, spec: _CodecSpec, crf: int | None) -> Mapping[str, str]:
    if crf == 0:
        if spec.lossless_options is None:
            raise LongflowError(f"--crf is 0, but {codec} has no lossless mode; {_LOSSLESS_REMEDY}.")
        return spec.lossless_options
    if spec.default_crf is None:
        if crf is not None:
            raise LongflowError(f"--crf is {crf}, but {codec} has no such setting; omit --crf.")
        return {}
    if crf is not None and not 0 < crf <= spec.max_crf:
        raise LongflowError(f"--crf is {crf}; {codec} accepts positive values up to {spec.max_crf}.")
    return {spec.crf_option: str(crf or spec.default_crf)}


def _get_x265_ctu_parameter(source: FrameFormat) -> str:
    """Keep the CTU (16 to 64 px) narrower than the frame, or x265 predicts from uninitialized memory."""
    if source.width <= 16:
        raise LongflowError(
            f"Width is {source.width} px; hevc requires frames wider than 16 px. Select another --codec."
        )
    return ":ctu=16" if min(source.width, source.height) <= 64 else ""


def _list_pixel_formats(encoder: str) -> list[str]:
    """Return the integer formats in host memory that `encoder` accepts."""
    names = [av_format.name for av_format in av.Codec(encoder, "w").video_formats or []] or ["yuv420p"]
    return [
        name for name in names if not (_HARDWARE_FORMATS.fullmatch(name) or re.search("f16|f32|bayer", name))
    ]


def _check_pixel_format(pixel_format: str, encoder: str, source: FrameFormat, can_hold_alpha: bool) -> None:
    names = _list_pixel_formats(encoder)
    names = [name for name in names if can_hold_alpha or not source.with_pixel_format(name).has_alpha]
    if pixel_format not in names:
        raise LongflowError(f"--pixel-format is {pixel_format}; here {encoder} supports {', '.join(names)}.")


def _select_pixel_format(source: FrameFormat, encoder: str, spec: _CodecSpec, is_lossless: bool) -> str:
    """Return the format of `encoder` that is closest to `source`, among those that players support."""
    preferred = source.format.replace("yuvj", "yuv")  # the color range is a separate tag
    if source.is_rgb and not is_lossless and not encoder.startswith("prores"):  # most players need 4:2:0
        preferred = f"yuv{'a' * source.has_alpha}420p{'10le' * (source.bit_depth > 8)}"
    if source.has_alpha and encoder.startswith("libvpx"):
        return "yuva420p"  # the others are experimental
    # For odd sizes, 4:4:4 has wider player support than 4:2:2.
    requires_444 = spec.requires_even_size and (source.width % 2 or source.height % 2)

    def is_usable(candidate: FrameFormat) -> bool:
        if candidate.is_rgb:
            return is_lossless and source.is_rgb
        if requires_444 and candidate.chroma_subsampling != (1, 1):
            return False
        is_yuv = candidate.format.startswith(("yuv4", "yuva", "p010"))  # hardware has no planar 10-bit 4:2:0
        return is_yuv or candidate.format == preferred in _GRAY_FORMATS

    supported = [source.with_pixel_format(name) for name in _list_pixel_formats(encoder)]
    supported = [candidate for candidate in supported if candidate.has_alpha == source.has_alpha] or supported
    usable = list(filter(is_usable, supported)) or supported
    return find_closest_format([candidate.format for candidate in usable], preferred)


def _is_lossless_conversion(source: FrameFormat, target: FrameFormat) -> bool:
    return (
        target.is_rgb == source.is_rgb
        and target.chroma_subsampling == source.chroma_subsampling
        and target.bit_depth >= source.bit_depth
    )
