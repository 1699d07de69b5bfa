"""Read Cycles render passes from multilayer EXR files."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import OpenEXR
from numpy.typing import NDArray

from longflow.errors import LongflowError
from longflow.io.paths import StrPath

MAX_SURFACE_DEPTH = 1e9  # Cycles writes 1e10 for the background
LEGACY_PASS_NAMES = {  # used before Blender 5
    "DiffCol": "Diffuse Color",
    "GlossCol": "Glossy Color",
    "Emit": "Emission",
    "Env": "Environment",
}


@dataclass(frozen=True)
class RenderPasses:
    """The passes of one rendered view."""

    channels: dict[tuple[str, str], NDArray[Any]]  # (H, W) arrays keyed like ("Combined", "R")

    @classmethod
    def from_exr(cls, path: StrPath) -> Self:
        """Read all channels of the EXR file at `path`."""
        channels = {}
        for part in OpenEXR.File(str(path), separate_channels=True).parts:
            for full_name, channel in part.channels.items():
                *_, pass_name, channel_name = full_name.split(".")
                channels[LEGACY_PASS_NAMES.get(pass_name, pass_name), channel_name] = channel.pixels
        if not channels:  # Blender does not report write errors, and OpenEXR skips unreadable parts
            raise LongflowError(
                f"The render {path} is incomplete. If that disk is full, free space or change TMPDIR."
            )
        return cls(channels)

    def has_pass(self, pass_name: str) -> bool:
        """Return whether the file contains the pass `pass_name`."""
        return any(name == pass_name for name, _ in self.channels)

    def get_planes(self, pass_name: str, channel_names: str = "RGB") -> NDArray[np.float32]:
        """Return a (C, H, W) copy of a pass, with one plane per character of `channel_names`."""
        return np.stack([self.channels[pass_name, name] for name in channel_names], dtype=np.float32)

    def get_depth(self) -> NDArray[np.float32]:
        """Return the (H, W) depth in scene units, with infinity for the background."""
        depth = self.channels["Depth", "Z"]
        return np.where((depth > 0) & (depth < MAX_SURFACE_DEPTH), depth, np.float32(np.inf))
