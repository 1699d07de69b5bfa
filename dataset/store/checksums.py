"""The `checksums` attribute, which ties each array's contents to its clip whatever the Zarr encoding.

It maps an array's name to CRC-32C values of eight hexadecimal digits each: one per view, ordered by eye and
then by frame, or a single one for an array that is read whole. Clips of the first release have none.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from longflow.dataset.schema import View
from longflow.dataset.zarr_io.codecs import compute_content_checksum

CHECKSUMS_KEY = "checksums"
MAX_CHECKSUM_COUNT = 2**21  # half of the size limit of a metadata file
_DIGIT_COUNT = 8


def format_checksums(checksums: Iterable[int]) -> str:
    """Return the attribute's entry for one array."""
    return "".join(f"{checksum:0{_DIGIT_COUNT}x}" for checksum in checksums)


def has_checksums(attributes: Mapping[str, Any], array_name: str) -> bool:
    """Return whether the clip with `attributes` records the contents of an array."""
    return array_name in attributes.get(CHECKSUMS_KEY, ())


def find_checksum_error(
    attributes: Mapping[str, Any], array_name: str, data: NDArray[Any], view: View | None = None
) -> str | None:
    """Describe how `data`, a whole array or a whole `view`, contradicts its checksum; None if it does not."""
    if not has_checksums(attributes, array_name):
        return None
    start = (view.eye * attributes["frames"] + view.frame) * _DIGIT_COUNT if view else 0
    recorded = attributes[CHECKSUMS_KEY][array_name][start : start + _DIGIT_COUNT]
    if (computed := format_checksums([compute_content_checksum(data)])) == recorded:
        return None
    subject = f"eye {view.eye}, frame {view.frame}" if view else "the array"
    return (
        f"{subject} has the content checksum {computed}, but the clip records {recorded!r}; "
        "the data belongs to another clip or was modified"
    )
