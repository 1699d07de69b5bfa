"""Long-range optical flow: exact Blender ground truth, RAFT/GMA training and frame interpolation."""

__version__ = "0.1.0"
