"""Convert the EXR passes from Cycles to 8-bit sRGB images and depth maps, outside Blender."""
