"""Video frame interpolation with EMA-VFI and a flow prior."""

from pathlib import Path

KIND = "interpolation"  # model type stored in weights files and run directories
DEFAULT_RUN_DIRECTORY = Path("runs/vfi")
DOWNSCALE_FACTORS = 1, 2, 4, 8
DEFAULT_CUT_THRESHOLD, DEFAULT_REPEAT_THRESHOLD = 0.4, 0.35
QUALITIES = "standard", "best"
