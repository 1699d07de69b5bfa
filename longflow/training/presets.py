"""Selection of the default training preset."""

import logging

from longflow.runtime.devices import DeviceConfig
from longflow.training.distributed import get_world_size

logger = logging.getLogger(__name__)


def select_preset(name: str | None, hardware: DeviceConfig) -> str:
    """Log and return `name`, which defaults to "paper" on a GPU and to "cpu" otherwise."""
    preset = name or ("paper" if hardware.device.type == "cuda" else "cpu")
    default_note = "" if name else " (the default for this hardware)"
    process_note = f", with {get_world_size()} processes" if get_world_size() > 1 else ""
    logger.info("Preset: %s%s, on %s%s.", preset, default_note, hardware, process_note)
    return preset
