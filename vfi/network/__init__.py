"""The EMA-VFI network.

Attributes that hold modules or parameters are tensor names in weights files, so they cannot be renamed.
"""

from longflow.vfi.network.config import LARGE, NARROW, SMALL, EmaVfiConfig
from longflow.vfi.network.ema_vfi import EmaVfi, EmaVfiOutput, EncodedFrame, EncodedPair

__all__ = [
    "LARGE",
    "NARROW",
    "SMALL",
    "EmaVfi",
    "EmaVfiConfig",
    "EmaVfiOutput",
    "EncodedFrame",
    "EncodedPair",
]
