"""Reference renders for comparisons: the Cycles Vector pass, and Kubric's settings on the same scene.

Kubric requires Blender 2.93, so its settings are applied in the installed Blender: 64 samples, no adaptive
sampling, default bounces and denoiser, no persistent data, and flow from an extra one-sample render.

This file also runs inside Blender, so each function imports what its side of the process boundary needs.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent


def time_render(settings, recipe, index, directory, program=None, width_fraction=1.0):
    """Render the left eye of frame `index` with `recipe`: "vector", "kubric" or longflow's "standard".

    Return the passes, the render time in seconds, and the `SceneInfo`. Only the central `width_fraction`
    of the image width is rendered.
    """
    from longflow.render.postprocess.exr import RenderPasses

    with tempfile.TemporaryDirectory(dir=directory) as scratch_directory:
        _run_in_blender(program, "render", asdict(settings), recipe, index, scratch_directory, width_fraction)
        image_path, seconds, scene_info = json.loads(Path(scratch_directory, "result.json").read_text())
        return RenderPasses.from_exr(image_path), seconds, scene_info


def save_baked_copy(blend_path, directory, program=None):
    """Save a copy with baked simulations and return its path; unbaked particles differ between runs."""
    copy_path = Path(directory) / Path(blend_path).name
    _run_in_blender(program, "bake", str(blend_path), str(copy_path))
    return copy_path


def _run_in_blender(program, *arguments):
    from longflow.render.blender import build_script_command, build_script_environment

    command = build_script_command(Path(__file__), [json.dumps(arguments)], program)
    subprocess.run(command, env=build_script_environment(), check=True, capture_output=True)


def _bake_simulations(blend_path, copy_path):
    import bpy

    bpy.ops.wm.open_mainfile(filepath=blend_path, use_scripts=False)
    bpy.ops.ptcache.bake_all(bake=True)
    bpy.ops.wm.save_as_mainfile(filepath=copy_path)


def _render_frame(settings_fields, recipe, index, directory, width_fraction):
    sys.dont_write_bytecode = True
    sys.path.append(str(REPOSITORY_ROOT / "render" / "worker"))
    from main import register_packages

    register_packages(str(REPOSITORY_ROOT / "longflow"))
    import bpy

    from longflow.render.protocol import OpenSceneRequest, RenderSettings
    from longflow.render.worker.clip_renderer import ClipRenderer
    from longflow.render.worker.cycles_settings import disable_blur

    # The "reference" preset equals Kubric's settings, except for persistent data.
    quality = "standard" if recipe == "standard" else "reference"
    settings = RenderSettings(**{**settings_fields, "quality": quality, "eyes": 1})
    renderer = ClipRenderer(OpenSceneRequest(settings, directory))
    scene = bpy.context.scene
    render = scene.render
    render.use_border = render.use_crop_to_border = width_fraction < 1
    render.border_min_x, render.border_max_x = 0.5 - width_fraction / 2, 0.5 + width_fraction / 2
    if recipe == "standard":
        with disable_blur(scene):  # fills the persistent data, as the previous frame of a clip does
            renderer.render_frame(index - 1, is_consecutive=False)
        start_time = time.perf_counter()
        (image_path,) = renderer.render_frame(index, is_consecutive=True)["images"]
    else:
        render.use_persistent_data = False
        scene.frame_set(renderer.scene_info["first_frame"] + index)
        if recipe == "vector":
            scene.cycles.samples, scene.cycles.use_denoising = 1, False
            render.use_motion_blur = scene.camera.data.dof.use_dof = False
            for layer in scene.view_layers:
                layer.use_pass_vector = True
                layer.cycles.denoising_store_passes = layer.use_pass_emit = layer.use_pass_environment = False
        image_path = render.filepath = str(Path(directory) / "reference.exr")
        start_time = time.perf_counter()
        bpy.ops.render.render(write_still=True)
    result = [image_path, time.perf_counter() - start_time, renderer.scene_info]
    Path(directory, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    action, *arguments = json.loads(sys.argv[-1])
    {"render": _render_frame, "bake": _bake_simulations}[action](*arguments)
