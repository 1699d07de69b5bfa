"""Readers and writers of flow file formats. In memory, flow is (H, W, 2) float32 with NaN where unknown."""

import io
import json
import math
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.errors import LongflowError
from longflow.images import MAX_PIXELS, check_image_size, encode_image, read_pixels
from longflow.io.atomic import write_atomically
from longflow.io.paths import StrPath
from longflow.io.text import read_text

Flow = NDArray[np.float32]

_FLO_HEADER = struct.Struct("<4sii")  # magic number, width, height
_FLO_MAGIC = b"PIEH"
_FLO_MAX_VALUE = 1e9
# Middlebury's convention needs one component above 1e9. SEA-RAFT replaces such components, and NaN, with 0,
# and then masks vectors above 1000 px. The second component stays between both limits after augmentation.
_UNKNOWN_VECTOR = np.array([1e10, 1e6], np.float32)
_KITTI_SCALE, _KITTI_OFFSET = 64, 2**15


def read_flow(path: StrPath) -> Flow:
    """Read (H, W, 2) float32 flow in pixels, at the file's resolution, with NaN where it is unknown.

    The suffix selects the format: .flo, .flo5, .png (KITTI), .pfm or .npy.
    """
    flow_format = _get_format(Path(path))
    return _invalidate_out_of_range(
        _read_file(Path(path), flow_format.name, flow_format.read), -_FLO_MAX_VALUE, _FLO_MAX_VALUE
    )


def read_kubric_flow(path: Path) -> Flow:
    """Read Kubric's forward flow as (H, W, 2) in pixels, scaled by the data_ranges.json beside it."""
    return _read_file(path, "Kubric", _read_kubric)


def read_npy_mask(path: Path) -> NDArray[np.bool_]:
    """Read the (H, W) mask of the nonzero values of a .npy file."""
    return _read_file(path, "the mask of TartanAir", _read_npy_mask)


def _read_file(path: Path, format_name: str, read: Callable[[Path], NDArray[Any]]) -> NDArray[Any]:
    try:
        return read(path)
    except (LongflowError, MemoryError):
        raise
    except Exception as error:  # HDF5 and NumPy's header parser raise many exception types
        cause = getattr(error, "strerror", None) or error
        raise LongflowError(
            f"Cannot read {path} as {format_name} flow: {cause}. Restore or replace it."
        ) from error


def write_flow(path: StrPath, flow: NDArray[Any]) -> int:
    """Write (H, W, 2) flow in pixels, in the format that the suffix selects.

    Return the number of valid vectors outside the format's range. They are marked invalid, never clipped.
    """
    flow_format = _get_format(Path(path))
    if flow.ndim != 3 or flow.shape[2] != 2 or not flow.size:
        raise LongflowError(f"flow has shape {flow.shape}; expected a non-empty (H, W, 2).")
    stored_flow, invalidated_count = _restrict_to_range(flow, flow_format)
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        flow_format.write(file, stored_flow)
    return invalidated_count


def encode_ground_truth(flow: Flow, suffix: str) -> tuple[bytes, int]:
    """Return the file contents for (H, W, 2) `flow` in a dataset, and the count that `write_flow` returns.

    A .flo5 file gets Spring's (2H, 2W) grid.
    """
    flow_format, buffer = _FORMATS[suffix], io.BytesIO()
    stored_flow, invalidated_count = _restrict_to_range(flow, flow_format)
    if suffix == ".flo5":
        # Loaders read the top left vector of each 2x2 block; Spring's metrics skip a block with any NaN.
        marked_flow = _mark_unknown_vectors(stored_flow)
        stored_flow = stored_flow.repeat(2, axis=1).repeat(2, axis=0)
        stored_flow[::2, ::2] = marked_flow
    flow_format.write(buffer, stored_flow)
    return buffer.getvalue(), invalidated_count


def compute_valid_mask(flow: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the (H, W) mask of the finite vectors in (H, W, 2) `flow`."""
    return np.asarray(np.isfinite(flow[..., 0]) & np.isfinite(flow[..., 1]))


def _restrict_to_range(flow: NDArray[Any], flow_format: "_FlowFormat") -> tuple[Flow, int]:
    """Return a copy with NaN for the vectors outside the format's range, and the number of those."""
    stored_flow = np.array(flow, np.float32, order="C")
    _invalidate_out_of_range(stored_flow, flow_format.min_value, flow_format.max_value)
    valid_count, stored_count = (np.count_nonzero(compute_valid_mask(array)) for array in (flow, stored_flow))
    return stored_flow, int(valid_count - stored_count)


def _mark_unknown_vectors(flow: Flow) -> Flow:
    is_unknown = np.isnan(flow)
    return np.where(is_unknown, _UNKNOWN_VECTOR, flow) if is_unknown.any() else flow


def _invalidate_out_of_range(flow: Flow, min_value: float, max_value: float) -> Flow:
    """Set vectors with a component outside the range to NaN, in place."""
    if not (flow.min() >= min_value and flow.max() <= max_value):
        in_range = (flow >= min_value) & (flow <= max_value)
        flow[~(in_range[..., 0] & in_range[..., 1])] = np.nan
    return flow


def _read_raw_floats(path: Path, offset: int, shape: tuple[int, int, int], dtype: str) -> Flow:
    height, width, channels = shape
    check_image_size(width, height, path)
    expected_size, size = offset + 4 * height * width * channels, path.stat().st_size
    if size != expected_size:
        raise ValueError(f"the file has {size:,} bytes; expected {expected_size:,} for {width}x{height}")
    return np.fromfile(path, dtype, offset=offset).reshape(shape).astype(np.float32, copy=False)


def _read_prefix(path: Path, length: int) -> bytes:
    with path.open("rb") as file:
        return file.read(length)


def _read_flo(path: Path) -> Flow:
    header = _read_prefix(path, _FLO_HEADER.size).ljust(_FLO_HEADER.size, b"\0")
    magic, width, height = _FLO_HEADER.unpack(header)
    if magic != _FLO_MAGIC:
        raise ValueError(f"the magic number is {magic!r}; expected {_FLO_MAGIC!r}")
    return _read_raw_floats(path, _FLO_HEADER.size, (height, width, 2), "<f4")


def _write_flo(file: BinaryIO, flow: Flow) -> None:
    file.write(_FLO_HEADER.pack(_FLO_MAGIC, flow.shape[1], flow.shape[0]))
    file.write(_mark_unknown_vectors(flow).astype("<f4", copy=False).data)


def _read_pfm(path: Path) -> Flow:
    prefix = _read_prefix(path, 100)
    header = re.match(rb"PF\s+(?P<width>\d+)\s+(?P<height>\d+)\s+(?P<minus>-?)[\d.e+-]+ *\r?\n", prefix)
    if not header:
        raise ValueError(f'the file starts with {prefix[:20]!r}; expected "PF", a size and a scale')
    shape = int(header["height"]), int(header["width"]), 3
    dtype = "<f4" if header["minus"] else ">f4"  # the sign of the scale gives the byte order
    return _read_raw_floats(path, header.end(), shape, dtype)[::-1, :, :2].copy()


def _write_pfm(file: BinaryIO, flow: Flow) -> None:
    file.write(f"PF\n{flow.shape[1]} {flow.shape[0]}\n-1.0\n".encode())
    file.write(np.pad(flow[::-1], ((0, 0), (0, 0), (0, 1))).astype("<f4", copy=False).data)


def _read_kitti(path: Path) -> Flow:
    pixels = read_pixels(path)
    if pixels.dtype != np.uint16 or np.unique(pixels[..., 2]).size > 2:
        raise ValueError(f"the file is a {pixels.dtype} color image; expected uint16 u, v and a binary mask")
    flow: Flow = (pixels[..., :2].astype(np.float32) - _KITTI_OFFSET) / _KITTI_SCALE
    flow[pixels[..., 2] == 0] = np.nan
    return flow


def _write_kitti(file: BinaryIO, flow: Flow) -> None:
    quantized = np.rint(np.nan_to_num(flow) * _KITTI_SCALE) + _KITTI_OFFSET
    file.write(encode_image(np.dstack([quantized, compute_valid_mask(flow)]).astype(np.uint16), ".png"))


def _load_lazy_array(array: Any, path: Path) -> Flow:
    """Validate the shape and type of an HDF5 dataset or a memory map, then load it."""
    if len(array.shape) != 3 or array.shape[2] != 2 or array.dtype.kind != "f":
        raise ValueError(f"the array is {array.dtype} of shape {array.shape}; expected float of (H, W, 2)")
    check_image_size(array.shape[1], array.shape[0], path)
    return np.array(array[()], np.float32, order="C")


def _read_flo5(path: Path) -> Flow:
    import h5py  # slow to import, and only Spring needs it

    with h5py.File(path, "r") as file:
        # HDF5 would read other files through external links, external storage and virtual datasets.
        dataset = file["flow"] if isinstance(file.get("flow", getlink=True), h5py.HardLink) else None
        if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
            raise ValueError('the dataset "flow" is missing or stored in another file')
        if math.prod(dataset.chunks or ()) > 2 * MAX_PIXELS:
            raise ValueError(f"the chunk shape is {dataset.chunks}; expected at most {MAX_PIXELS:,} pixels")
        return _load_lazy_array(dataset, path)


def _write_flo5(file: BinaryIO, flow: Flow) -> None:
    file.write(encode_hdf5("flow", flow))


def encode_hdf5(dataset_name: str, array: NDArray[np.float32]) -> bytes:
    """Return an HDF5 file with one compressed dataset, as in Spring."""
    import h5py

    buffer = io.BytesIO()  # Python writes the file, so that a full disk raises a plain OSError
    with h5py.File(buffer, "w") as hdf5_file:
        hdf5_file.create_dataset(
            dataset_name, data=array, compression="gzip", compression_opts=1, shuffle=True
        )
    return buffer.getvalue()


def _read_npy(path: Path) -> Flow:
    memory_map = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call, unused-ignore]
    return _load_lazy_array(memory_map, path)


def _read_npy_mask(path: Path) -> NDArray[np.bool_]:
    mask = np.load(path, mmap_mode="r")
    if mask.ndim != 2:
        raise ValueError(f"the array has shape {mask.shape}; expected (H, W)")
    check_image_size(mask.shape[1], mask.shape[0], path)
    return np.asarray(mask != 0)


def _read_kubric(path: Path) -> Flow:
    ranges_path = path.with_name("data_ranges.json")
    value_range = (
        json.loads(read_text(ranges_path, 2**20)).get("forward_flow") if ranges_path.is_file() else None
    )
    if not value_range:
        raise ValueError(f'{ranges_path} is missing or has no "forward_flow"')
    pixels = read_pixels(path)
    if pixels.dtype != np.uint16:
        raise ValueError(f"the file is a {pixels.dtype} image; expected uint16")
    step = (value_range["max"] - value_range["min"]) / 65535
    return np.asarray(pixels[..., [1, 0]] * step + value_range["min"], np.float32, order="C")  # red is y


class _FlowFormat(NamedTuple):
    name: str
    read: Callable[[Path], Flow]
    write: Callable[[BinaryIO, Flow], None]
    min_value: float = -_FLO_MAX_VALUE
    max_value: float = _FLO_MAX_VALUE


_FORMATS = {
    ".flo": _FlowFormat("Middlebury", _read_flo, _write_flo),
    ".flo5": _FlowFormat("Spring", _read_flo5, _write_flo5),
    ".png": _FlowFormat("KITTI", _read_kitti, _write_kitti, -512, 512 - 1 / _KITTI_SCALE),
    ".pfm": _FlowFormat("PFM", _read_pfm, _write_pfm),
    ".npy": _FlowFormat("NumPy", _read_npy, np.save),
}
FLOW_SUFFIXES = tuple(_FORMATS)


def _get_format(path: Path) -> _FlowFormat:
    if path.suffix.lower() not in _FORMATS:
        raise LongflowError(
            f"Flow file {path} has the suffix {path.suffix!r}; expected one of {', '.join(FLOW_SUFFIXES)}."
        )
    return _FORMATS[path.suffix.lower()]
