"""Writing small video files, and reading back their frames, audio and subtitles."""

import io
from fractions import Fraction

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, Colorspace

from longflow.runtime.devices import select_device_config
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi, EmaVfiConfig
from longflow.vfi.video import Timing, interpolate_video
from support.synthetic import make_texture

SAMPLE_RATE = 48000
SRT = b"1\n00:00:00,100 --> 00:00:00,250\nGr\xc3\xbc\xc3\x9fe\n\n2\n00:00:00,300 --> 00:00:00,400\nBye\n"


def make_cross_fade_model():
    """Return an untrained model, whose output is (1 - t) first + t second."""
    torch.manual_seed(0)
    return InterpolationModel(EmaVfi(EmaVfiConfig(width=4, depth=1, cross_fade=True))).eval()


def make_cross_fade_interpolator():
    return Interpolator(make_cross_fade_model(), hardware=select_device_config("fp32", "cpu"))


def interpolate_file(source, out, output=None, **timing):
    interpolate_video(make_cross_fade_interpolator(), source, out, Timing(**timing), output)
    return out


def read_duration(path):
    with av.open(path) as container:
        return container.duration / av.time_base


def make_pan_frames(frame_count, seed=0, step=2, size=(32, 48)):
    """Return frames that pan over a texture by `step` pixels each."""
    height, width = size
    scene = make_texture(np.random.default_rng(seed), height, width + step * frame_count)
    return [scene[:, step * index : step * index + width].copy() for index in range(frame_count)]


def make_gray_frames(levels):
    return [np.full((32, 48, 3), level, np.uint8) for level in levels]


def make_random_samples(converter, seed):
    """Return uniform noise over the whole range of the format of `converter`; floats are from 0 to 8."""
    frame_format, rng = converter.frame_format, np.random.default_rng(seed)
    planes = converter.unpack_frame(
        av.VideoFrame(frame_format.width, frame_format.height, frame_format.format)
    )
    limit = 8 if frame_format.is_linear else 2**frame_format.bit_depth
    return [rng.uniform(0, limit, plane.shape).astype(plane.dtype) for plane in planes]


def write_clip(
    path, images, rate=25, codec="libx264", ticks=None, delay=0, extras=None, options=None, **codec_settings
):
    """Write frame i at ticks[i] / rate. `extras(container)` adds streams and returns a packet factory."""
    height, width = images[0].shape[:2]
    codec_settings = {"pix_fmt": "yuv420p", "width": width, "height": height, **codec_settings}
    with av.open(f"file:{path}", "w", container_options=options) as container:
        stream = container.add_stream(codec, Fraction(rate), {"crf": "10"} if "lib" in codec else {})
        for name, value in codec_settings.items():
            setattr(stream.codec_context, name, value)
        make_extra_packets = extras(container) if extras else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24" if image.dtype == np.uint8 else "rgb48le")
            frame = frame.reformat(
                format=codec_settings["pix_fmt"],
                dst_colorspace={1: Colorspace.ITU709, 9: Colorspace.BT2020}.get(
                    codec_settings.get("colorspace"), 5
                ),
                dst_color_range=codec_settings.get("color_range", ColorRange.MPEG),
            )
            frame.pts, frame.time_base = delay + (ticks[index] if ticks else index), 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        container.mux(make_extra_packets() if make_extra_packets else [])
    return path


def make_tone_track(codec, seconds, onset, layout="stereo"):
    """Return `extras` for an audio stream with a 1000 Hz tone from `onset` seconds on."""

    def add_stream(container):
        stream = container.add_stream(codec, SAMPLE_RATE, layout=layout)
        stream.metadata["language"] = "deu"
        times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
        wave = (0.5 * np.sin(2000 * np.pi * times) * (times >= onset)).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(np.tile(wave, (stream.codec_context.channels, 1)), "fltp", layout)
        frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
        return lambda: stream.encode(frame) + stream.encode()

    return add_stream


def add_subtitle_track(container, text=SRT):
    source = av.open(io.BytesIO(text), format="srt")
    stream = container.add_stream_from_template(source.streams[0], opaque=True)

    def make_packets():
        with source:
            subtitle_packets = [packet for packet in source.demux() if packet.size]
            for packet in subtitle_packets:
                packet.stream = stream
            return subtitle_packets

    return make_packets


def decode_frames(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def read_timestamps(path):
    return [av_frame.pts * av_frame.time_base for av_frame in decode_frames(path)]


def get_samples(av_frame):
    """Return the raw samples of all planes."""
    dtype = np.uint8 if av_frame.format.components[0].bits <= 8 else np.uint16
    rows = (
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in av_frame.planes
    )
    return np.concatenate([plane.ravel() for plane in rows]).astype(int)


def read_gray_levels(path):
    return [av_frame.to_ndarray(format="gray").mean() for av_frame in decode_frames(path)]


def measure_tone(path):
    """Return the audio codec, the tone's start and end in seconds, and its frequency in Hz."""
    with av.open(path) as container:
        audio_frames = list(container.decode(audio=0))
        codec = container.streams.audio[0].codec_context.codec.canonical_name
    mono = av.AudioResampler("flt", "mono")
    wave = np.concatenate([part.to_ndarray()[0] for frame in audio_frames for part in mono.resample(frame)])
    start, end = (
        audio_frames[0].time + np.flatnonzero(np.abs(wave) > 0.2)[[0, -1]] / audio_frames[0].sample_rate
    )
    return codec, start, end, np.abs(np.fft.rfft(wave)).argmax() * audio_frames[0].sample_rate / len(wave)


def read_cues(path):
    with av.open(path) as container:
        return [
            (
                round(float(packet.pts * packet.time_base), 3),
                round(float(packet.duration * packet.time_base), 3),
                text,
            )
            for packet in container.demux(subtitles=0)
            if packet.size
            for text in [cue.dialogue.decode() for cue in packet.decode()]
        ]
