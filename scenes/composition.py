"""Composition of a scene's meshes, materials and motion from its description."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib import import_module

from longflow.errors import LongflowError
from longflow.scenes.builder import SceneBuilder
from longflow.scenes.description import SceneDescription
from longflow.scenes.family_script import load_family_script, report_script_errors
from longflow.scenes.geometry.primitives import make_boxes
from longflow.scenes.materials import MATTE
from longflow.scenes.props.motion import add_flying_objects
from longflow.scenes.props.weather import add_floodlight, add_precipitation

MAX_DETAIL_LEVEL = 3


def compose_scene(description: SceneDescription, width: int) -> SceneBuilder:
    """Return the finished scene. The render `width` in pixels sets mesh detail, not layout or motion."""
    description.assets.verify_digests()
    builder = _populate_scene(description, 1)
    # The camera's speed depends on the meshes, so it is always solved at the same level of detail.
    camera = builder.solve_camera()
    if (detail_level := min(round((width / 384) ** 0.5), MAX_DETAIL_LEVEL)) > 1:
        builder = _populate_scene(description, detail_level)
    with _report_errors(description):
        builder.finish_scene(camera)
    if not builder.objects:
        raise LongflowError(f"{description.family}: the camera sees no object; expected at least one")
    return builder


def _report_errors(description: SceneDescription) -> AbstractContextManager[None]:
    return report_script_errors(script) if (script := description.assets.script) else nullcontext()


def _populate_scene(description: SceneDescription, detail_level: int) -> SceneBuilder:
    builder = SceneBuilder(description, detail_level)
    if description.assets.script:
        populate_scene = load_family_script(description.assets.script)
    else:
        populate_scene = import_module(f"longflow.scenes.families.{description.family}").populate_scene
    with _report_errors(description):
        populate_scene(builder)
        focus_distance = builder.check_camera_region().focus_distance
    add_floodlight(builder)
    add_precipitation(builder)
    if description.assets.models:
        placeholder = make_boxes((0, 0, -0.5), (1, 1, 1), MATTE)
        models = [replace(placeholder, model_path=path) for path in description.assets.models]
        depth_range = 0.35 * focus_distance, focus_distance
        add_flying_objects(builder, "model", models, 9, depth_range, size_range=(0.1, 0.22))
    return builder
