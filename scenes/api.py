"""The API for writing a family: a Python file that defines `populate_scene(builder)`.

The built-in families are written with it, and with the ready-made models in `longflow.scenes.props`.
"""

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_boxes,
    make_ellipsoid,
    make_mesh,
    make_polygons,
    make_rods,
    make_surface,
    make_tube,
    revolve_profile,
)
from longflow.scenes.geometry.route import Route
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_rotation, make_vectors
from longflow.scenes.materials import (
    CAR_PAINT,
    EMISSIVE,
    GLASS,
    GLOSSY,
    MATTE,
    METAL,
    WEATHERED,
    Material,
    sample_color,
    scale_color,
)
from longflow.scenes.props.motion import add_flock, add_flying_objects
from longflow.scenes.props.small_objects import add_small_objects
from longflow.scenes.shading.textures import PATTERNS

__all__ = [
    "CAR_PAINT",
    "EMISSIVE",
    "GLASS",
    "GLOSSY",
    "MATTE",
    "METAL",
    "PATTERNS",
    "SHAPE_KEY_PHASES",
    "WEATHERED",
    "Material",
    "Mesh",
    "Route",
    "SceneBuilder",
    "add_flock",
    "add_flying_objects",
    "add_small_objects",
    "make_boxes",
    "make_circle_points",
    "make_ellipsoid",
    "make_mesh",
    "make_polygons",
    "make_pose",
    "make_rods",
    "make_rotation",
    "make_surface",
    "make_tube",
    "make_vectors",
    "merge_meshes",
    "revolve_profile",
    "sample_color",
    "scale_color",
]
