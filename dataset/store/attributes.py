"""Validation of a clip's attributes, which are untrusted input."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, FailFast, ValidationError, model_validator

from longflow.dataset.labelling.inconsistent_objects import InconsistentObject
from longflow.dataset.schema import check_clip_shape

# Group names become paths, so they must not contain separators.
_LABEL_GROUP_PATTERN = re.compile(r"stereo|(?P<direction>forward|backward)_(?P<gap>[1-9][0-9]{0,5})")

_FrameIndices = Annotated[list[int], FailFast()]


class ClipAttributes(BaseModel, strict=True):
    """The attributes on which readers depend. Other attributes are allowed and not validated."""

    eyes: int
    frames: int
    width: int
    height: int
    split: str
    labelled: dict[str, Annotated[list[_FrameIndices], FailFast()]]
    """The stored source frames, by label group and then by eye."""
    objects: int = 0
    """The number of object IDs. Only rendered clips have it, and they require the next two fields."""
    cuts: _FrameIndices = []
    not_triangles: Annotated[list[str], FailFast()] = []
    inconsistent: Annotated[list[InconsistentObject], FailFast()] = []
    passes: Annotated[list[Literal["clean", "final"]], FailFast()] = ["final"]
    checksums: dict[str, str] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_clip_shape(self.eyes, self.frames, self.width, self.height)
        for group, frames_by_eye in self.labelled.items():
            self._check_label_group(group, frames_by_eye)
        if "objects" in self.model_fields_set:
            if missing := {"cuts", "not_triangles"} - self.model_fields_set:
                raise ValueError(f"the attribute {min(missing)!r} is missing")
            _check_frame_range("cuts", self.cuts, 0, self.frames)
        return self

    def _check_label_group(self, group: str, frames_by_eye: list[list[int]]) -> None:
        if not (match := _LABEL_GROUP_PATTERN.fullmatch(group)):
            raise ValueError(f"labelled has the key {group!r:.80}; expected stereo, forward_N or backward_N")
        if len(frames_by_eye) != self.eyes:
            raise ValueError(f"labelled.{group} lists {len(frames_by_eye)} eyes; expected {self.eyes}")
        if group == "stereo" and self.eyes == 1:
            raise ValueError("eyes is 1; expected 2 in a clip with stereo labels")
        gap = int(match["gap"] or 0)
        first = gap if match["direction"] == "backward" else 0
        for frames in frames_by_eye:
            _check_frame_range(f"labelled.{group}", frames, first, first + self.frames - 1 - gap)
            if len(set(frames)) != len(frames):
                raise ValueError(f"labelled.{group} is {frames!r:.80}; expected distinct frames")


def check_attributes(attributes: Any) -> None:
    """Raise ValueError, with a one-line message, unless `attributes` conforms to `ClipAttributes`."""
    try:
        ClipAttributes.model_validate(attributes)
    except ValidationError as error:
        details = error.errors()[0]
        name = ".".join(map(str, details["loc"])) or "attributes"
        if details["type"] == "value_error":
            raise details["ctx"]["error"] from None
        if details["type"] == "missing":
            raise ValueError(f"the attribute {name!r} is missing") from None
        raise ValueError(f"{name!r:.80} is {details['input']!r:.80}: {details['msg']}") from None


def _check_frame_range(name: str, frames: list[int], first: int, last: int) -> None:
    if frames and not (first <= min(frames) and max(frames) <= last):
        raise ValueError(f"{name} has frames {min(frames)} to {max(frames)}; expected {first} to {last}")
