import base64
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from longflow.errors import LongflowError
from longflow.images import encode_data_uri, list_images, read_image, read_pixels, to_rgb_float, write_image
from support.synthetic import make_texture

RGB8 = make_texture(np.random.default_rng(0), 24, 40)
RGB16 = np.random.default_rng(0).integers(0, 2**16, (24, 40, 3), np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".TIF", ".bmp", ".ppm"])
def test_lossless_formats_round_trip_with_unicode_paths(tmp_path, suffix):
    path = tmp_path / "été 東京" / f"ü{suffix}"
    write_image(path, RGB8 / 255)
    np.testing.assert_array_equal(np.asarray(Image.open(path)), RGB8)
    np.testing.assert_array_equal(read_image(path), RGB8 / np.float32(255), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm"])
@pytest.mark.parametrize("image", [RGB16, RGB16[..., 0]], ids=["color", "grayscale"])
def test_uint16_images_round_trip(tmp_path, suffix, image):
    write_image(tmp_path / f"uint16{suffix}", image)
    np.testing.assert_array_equal(read_image(tmp_path / f"uint16{suffix}"), to_rgb_float(image))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [*((mode, ".png") for mode in ("1", "L", "LA", "P", "RGBA")), ("CMYK", ".tif"), ("RGBA", ".webp")],
)
def test_every_mode_reads_as_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(RGB8).convert(mode)
    image.save(tmp_path / f"a{suffix}", lossless=True)
    np.testing.assert_array_equal(read_pixels(tmp_path / f"a{suffix}"), np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "uint16.png", "uint16.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    expected = RGB8[..., 0].astype(np.uint16) * 257 if name.startswith("uint16") else RGB8
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {"lossless": True}
    Image.fromarray(np.rot90(expected).copy()).save(tmp_path / name, exif=exif, **options)
    np.testing.assert_allclose(read_image(tmp_path / name), to_rgb_float(expected), atol=0.03)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_exif_mirroring_is_applied_to_grayscale(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 2
    Image.fromarray(RGB8[:, ::-1, 0].copy()).save(tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_array_equal(read_pixels(tmp_path / f"a{suffix}")[..., 0], RGB8[..., 0])


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif", ".bmp", ".ppm"])
@pytest.mark.parametrize("image", [RGB8, RGB16], ids=["8", "16"])
def test_truncated_file_error_names_the_file(tmp_path, suffix, image):
    path = tmp_path / f"truncated{suffix}"
    write_image(path, image)
    content = path.read_bytes()
    for length in (0, 10, len(content) * 3 // 4):
        path.write_bytes(content[:length])
        with pytest.raises(LongflowError, match=path.name):
            read_image(path)


@pytest.mark.parametrize("side", [9000, 100_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, side):
    content = bytearray(cv2.imencode(".png", RGB8)[1])
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "oversized.png").write_bytes(content)
    with pytest.raises(LongflowError, match=r"oversized\.png.*8192x8192"):
        read_image(tmp_path / "oversized.png")


def test_invalid_range_shape_and_suffix_are_rejected(tmp_path):
    with pytest.raises(LongflowError, match=r"floats in \[0, 1\]"):
        to_rgb_float(RGB8.astype(np.float32))
    with pytest.raises(LongflowError, match=r"\(3, 24, 40\)"):
        to_rgb_float(RGB8.transpose(2, 0, 1))
    with pytest.raises(LongflowError, match=r"'\.gif'"):
        write_image(tmp_path / "a.gif", RGB8)


def test_list_images_sorts_naturally_and_skips_other_files(tmp_path):
    for name in ("f10.png", "F2.PNG", "f1.jpg", "._f1.jpg", "Thumbs.db"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["f1.jpg", "F2.PNG", "f10.png"]


def test_data_uri_round_trips(tmp_path):
    header, _, payload = encode_data_uri(RGB8, "png").partition(",")
    (tmp_path / "a.png").write_bytes(base64.b64decode(payload))
    assert header == "data:image/png;base64"
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), RGB8)
