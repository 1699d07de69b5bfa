from fractions import Fraction

import av
import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.video import read_video, write_video
from support.synthetic import require_real_data
from support.video import make_pan_frames, write_clip


def make_quadrant_image(height=32, width=48):
    image = np.zeros((height, width, 3), np.uint8)
    image[: height // 2, : width // 2], image[: height // 2, width // 2 :] = (220, 30, 30), (30, 220, 30)
    image[height // 2 :, : width // 2] = 30, 30, 220
    return image


def read_all_frames(path):
    with read_video(path) as video:
        return list(video.frames)


def assert_images_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.percentile(np.abs(actual.astype(int) - expected), 75) <= 3


@pytest.mark.parametrize("filename", ["a.mp4", "b: 100%d.MOV", "c.mkv", "d.webm"])
@pytest.mark.parametrize("size", [(32, 48), (33, 47)])
def test_round_trip_preserves_colors_size_and_timestamps(tmp_path, filename, size):
    image, timestamps = make_quadrant_image(*size), [0, Fraction(1, 25), Fraction(1, 5)]
    with write_video(tmp_path / filename, 25) as write_frame:
        for seconds in timestamps:
            write_frame(image, seconds)
    frames = read_all_frames(tmp_path / filename)
    assert [frame.seconds for frame in frames] == timestamps
    assert_images_close(frames[-1].pixels, image)


@pytest.mark.parametrize(
    ("degrees", "is_mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)]
)
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    image, path = make_quadrant_image(), tmp_path / "rotated.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "10"}, width=48, height=32)
        if not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV version cannot write a display matrix")
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")) + stream.encode())
    expected = np.rot90(image, degrees // 90)
    assert_images_close(read_all_frames(path)[0].pixels, expected[:, ::-1] if is_mirrored else expected)


def test_raw_h264_stream_uses_codec_frame_rate(tmp_path):
    write_clip(tmp_path / "camera.h264", make_pan_frames(8), rate=12)
    timestamps = [frame.seconds for frame in read_all_frames(tmp_path / "camera.h264")]
    assert timestamps == [Fraction(index, 12) for index in range(8)]


@pytest.mark.parametrize("nominal_rate", [50, 60])
def test_ntsc_rate_is_recovered_from_matroska(tmp_path, nominal_rate):
    rate = Fraction(nominal_rate * 1000, 1001)
    write_clip(tmp_path / "ntsc.mkv", make_pan_frames(8), rate=rate)
    with read_video(tmp_path / "ntsc.mkv") as video:
        assert video.rate == rate


def test_10_bit_video_is_not_quantized_to_8_bits(tmp_path):
    ramp = np.broadcast_to(np.arange(30000, 30000 + 64 * 16, 64, np.uint16)[:, None], (16, 16, 3)).copy()
    with av.open(tmp_path / "10_bit.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=16, height=16, pix_fmt="gbrp10le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(ramp, "rgb48le")) + stream.encode())
    assert len(np.unique(read_all_frames(tmp_path / "10_bit.mkv")[0].pixels)) == 16


@pytest.mark.parametrize(
    "filename", ["h264_10bits.mp4", "nasa_13013.mp4", "var_fps_video.mp4", "video_180.mov"]
)
def test_real_videos_decode_with_increasing_timestamps(filename):
    with read_video(require_real_data(f"video/clips/{filename}")) as video:
        first_frame, second_frame = next(video.frames), next(video.frames)
    assert first_frame.pixels.shape == second_frame.pixels.shape
    assert 0 == first_frame.seconds < second_frame.seconds


def test_non_video_files_are_rejected(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    with pytest.raises(LongflowError, match="Cannot read the video"):
        read_all_frames(tmp_path / "text.mp4")
    with (
        pytest.raises(LongflowError, match="unsupported video suffix"),
        write_video(tmp_path / "out.txt", 25),
    ):
        pass


@pytest.mark.parametrize(("size", "matrix"), [((16, 1280), 1), ((1280, 16), 1), ((32, 48), 6)])
def test_untagged_video_is_bt709_if_hd(tmp_path, size, matrix):
    image = np.full((*size, 3), (200, 60, 30), np.uint8)
    av_frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
        format="yuv420p", dst_colorspace=matrix, dst_color_range=1
    )
    header = f"YUV4MPEG2 W{size[1]} H{size[0]} F25:1 C420\nFRAME\n".encode()
    (tmp_path / "untagged.y4m").write_bytes(header + av_frame.to_ndarray().tobytes())
    assert np.abs(read_all_frames(tmp_path / "untagged.y4m")[0].pixels.astype(int) - image).max() <= 2


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mp4", "mpeg4", "yuv420p"), ("a.mov", "prores_ks", "yuv422p10le"), ("a.avi", "mjpeg", "yuvj420p")],
)
def test_decoding_error_in_mid_video_is_reported(tmp_path, name, codec, pixel_format):
    path = write_clip(
        tmp_path / name, make_pan_frames(9, size=(96, 128)), codec=codec, pix_fmt=pixel_format, gop_size=1
    )
    with av.open(path) as container:
        packet = list(container.demux())[4]
    content, start = bytearray(path.read_bytes()), packet.pos + packet.size // 2
    content[start : start + packet.size // 3] = bytes(packet.size // 3)
    path.write_bytes(content)
    with pytest.raises(LongflowError, match=r"is corrupt: decoding error near frame [34]"):
        read_all_frames(path)


def test_frames_that_the_demuxer_skips_are_reported(tmp_path):
    path = write_clip(
        tmp_path / "a.mkv", make_pan_frames(9), 1, "ffv1", options={"cluster_time_limit": "1500"}
    )
    with av.open(path) as container:
        offset = list(container.demux())[3].pos
    content = bytearray(path.read_bytes())
    content[offset - 4 : offset + 4] = bytes(8)
    path.write_bytes(content)
    with pytest.raises(LongflowError, match="frames are missing"):
        read_all_frames(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_seeking_gives_the_same_frames_as_decoding_from_the_start(tmp_path, name):
    path = write_clip(tmp_path / name, make_pan_frames(30), Fraction(24000, 1001), gop_size=4)
    with read_video(path) as video:
        frames = list(video.frames)
        for index in 0, 3, 8, 21, 29:
            actual = list(video.seek(frames[index].seconds))
            assert [frame.seconds for frame in actual] == [frame.seconds for frame in frames[index:]]
            assert np.array_equal(actual[0].pixels, frames[index].pixels)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"first,middle,last\n", "text file"), (b"", "is empty"), (b"PK\3\4\0", "any format")],
)
def test_error_names_what_the_file_is(tmp_path, content, message):
    (tmp_path / "input.csv").write_bytes(content)
    with pytest.raises(LongflowError, match=message):
        read_all_frames(tmp_path / "input.csv")
