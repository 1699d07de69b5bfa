"""Sample a scene's view transform into a 3D LUT, so that it can be applied outside Blender."""

from array import array
from itertools import product
from pathlib import Path
from typing import Any

import bpy
from mathutils import Color

from longflow.render.protocol import LUT_OFFSET, LUT_SIZE, LUT_STOPS
from longflow.render.worker.cycles_settings import has_custom_working_space, set_image_format

PLAIN_SRGB = ("Standard", "None", 0, 1)  # view transform, look, exposure, gamma


def save_color_lut(scene: Any, path: Path) -> str | None:
    """Save the LUT as a 16-bit PNG and return its path, or None if the transform is plain sRGB.

    Its input is linear Rec. 709. The row is the red index, and the column is `green * LUT_SIZE + blue`.
    """
    view = scene.view_settings
    is_adjusted = view.use_curve_mapping or getattr(view, "use_white_balance", False)
    if not is_adjusted and (view.view_transform, view.look, view.exposure, view.gamma) == PLAIN_SRGB:
        return None
    levels = [LUT_OFFSET * (2 ** (LUT_STOPS * index / (LUT_SIZE - 1)) - 1) for index in range(LUT_SIZE)]
    # Blender stores rows bottom-up.
    colors: Any = product(reversed(levels), levels, levels)
    if has_custom_working_space():
        colors = (Color(color).from_rec709_linear_to_scene_linear() for color in colors)
    rgba = (value for color in colors for value in (*color, 1))
    image = bpy.data.images.new("Color LUT", LUT_SIZE**2, LUT_SIZE, float_buffer=True)
    image.pixels.foreach_set(array("f", rgba))
    scene.display_settings.display_device = "sRGB"
    scene.render.dither_intensity = 0
    scene.render.use_multiview = False
    set_image_format(scene, "PNG").color_mode = "RGB"
    image.save_render(str(path), scene=scene)
    bpy.data.images.remove(image)
    return str(path)
