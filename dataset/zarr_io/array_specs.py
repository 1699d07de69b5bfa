"""Data type, fill value and compression of each per-view array."""

from typing import Any, NamedTuple

import numpy as np

from longflow.dataset.schema import NO_MATCH_DISTANCE


class BloscConfig(NamedTuple):
    """Blosc parameters. The field names are keys of the Zarr metadata."""

    cname: str
    clevel: int
    typesize: int


class ArraySpec(NamedTuple):
    """The format of an array that holds one image per view."""

    dtype: type[Any]
    fill_value: float | str  # in Zarr's JSON encoding; always means "unknown"
    blosc_config: BloscConfig
    channels: tuple[tuple[str, int], ...] = ()  # (name, size) of each dimension after y and x

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """Return the sizes of the dimensions after y and x."""
        return tuple(size for _, size in self.channels)


# Images and flow limit training throughput. LZ4 decodes them several times faster, for 20% more disk space.
ARRAY_SPECS = {
    "rgb": ArraySpec(np.uint8, 0, BloscConfig("lz4", 9, 1), (("channel", 3),)),
    "depth": ArraySpec(np.float32, "NaN", BloscConfig("zstd", 1, 4)),
    "surface": ArraySpec(np.int32, -2, BloscConfig("zstd", 1, 4)),
    # With typesize 8, the byte shuffle also separates u from v.
    "flow": ArraySpec(np.float32, "NaN", BloscConfig("lz4", 9, 8), (("uv", 2),)),
    "status": ArraySpec(np.uint8, 0, BloscConfig("zstd", 1, 1)),
    "match": ArraySpec(np.bool_, False, BloscConfig("zstd", 1, 1)),
    "distance": ArraySpec(np.uint16, NO_MATCH_DISTANCE, BloscConfig("zstd", 1, 2)),
}
ARRAY_SPECS["rgb_clean"] = ARRAY_SPECS["rgb"]


def get_array_spec(array_name: str) -> ArraySpec:
    """Return the format of the array at a path within a clip, such as "rgb" or "forward_1/flow"."""
    return ARRAY_SPECS[array_name.rpartition("/")[2]]
