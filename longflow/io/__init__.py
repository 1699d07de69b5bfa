"""File formats and file system helpers. Blender imports this package: standard library only."""
