"""The chunk codec: Blosc compression followed by a CRC-32C checksum."""

import struct
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc
from numpy.typing import NDArray

from longflow.dataset.zarr_io.array_specs import BloscConfig

MAX_CHUNK_BYTES = 2**31 - 17  # Blosc's limit
MAX_CHUNKS_PER_SHARD = 2**20
CHECKSUM_BYTES = 4
MAX_OVERHEAD_BYTES = 16 + CHECKSUM_BYTES  # the Blosc header and the checksum
BYTES_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
CRC32C_CODEC = {"name": "crc32c"}
_CRC32C_RESIDUE = 0x48674BC7  # the CRC-32C of any data followed by its CRC-32C
_CHECKSUM_BLOCK_ELEMENTS = 2**16  # fits in the CPU cache
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # decompressed size, compressed size


def make_codec_metadata(config: BloscConfig) -> list[Any]:
    """Return the Zarr `codecs` list that describes `encode_chunk`."""
    configuration = {**config._asdict(), "shuffle": "shuffle", "blocksize": 0}
    return [BYTES_CODEC, {"name": "blosc", "configuration": configuration}, CRC32C_CODEC]


def encode_chunk(chunk: NDArray[Any], config: BloscConfig) -> bytes:
    """Compress `chunk` and append its checksum.

    Call it from a pool thread: on the main thread Blosc is multithreaded and its output is nondeterministic.
    """
    data = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)
    compressor, level, typesize = config
    return append_checksum(blosc.compress(data, compressor.encode(), level, blosc.SHUFFLE, 0, typesize))


def decode_chunk(encoded: bytes, expected_size: int) -> bytes:
    """Verify and decompress a chunk of `expected_size` decoded bytes. Raise ValueError if it is corrupt."""
    data = verify_checksum(encoded)
    # Blosc allocates and reads as many bytes as its header declares, so the header is validated first.
    header_sizes = _BLOSC_HEADER.unpack_from(data) if len(data) >= _BLOSC_HEADER.size else None
    if header_sizes != (expected_size, len(data)):
        raise ValueError(
            f"the Blosc header declares (decoded, encoded) sizes {header_sizes}; "
            f"expected {(expected_size, len(data))}"
        )
    try:
        decoded: bytes = blosc.decompress(data)
    except RuntimeError as error:
        raise ValueError("Blosc decompression failed") from error
    return decoded


def compute_content_checksum(array: NDArray[Any]) -> int:
    """Return the CRC-32C of the elements in C order, which no chunking or lossless codec changes."""
    elements, checksum = np.ascontiguousarray(array).reshape(-1), 0
    for start in range(0, elements.size, _CHECKSUM_BLOCK_ELEMENTS):
        block = elements[start : start + _CHECKSUM_BLOCK_ELEMENTS]
        if block.dtype.kind == "f" and np.isnan(block.max()):  # other writers change the bits of a NaN
            block = np.where(np.isnan(block), block.dtype.type(np.nan), block)
        checksum = google_crc32c.extend(checksum, block.view(np.uint8))
    return checksum


def append_checksum(data: bytes) -> bytes:
    """Return `data` followed by its little-endian CRC-32C."""
    return data + int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def verify_checksum(data: bytes) -> memoryview:
    """Return `data` without its trailing CRC-32C. Raise ValueError if the checksum does not match."""
    if len(data) <= CHECKSUM_BYTES:
        raise ValueError(f"found {len(data)} bytes; expected data and a {CHECKSUM_BYTES}-byte checksum")
    if google_crc32c.value(data) != _CRC32C_RESIDUE:  # unlike slicing off the checksum, this copies nothing
        stored = int.from_bytes(data[-CHECKSUM_BYTES:], "little")
        computed = google_crc32c.value(data[:-CHECKSUM_BYTES])
        raise ValueError(f"CRC-32C checksum mismatch: stored {stored:#010x}, computed {computed:#010x}")
    return memoryview(data)[:-CHECKSUM_BYTES]
