"""Measure render and labelling speed against their baselines, and peak memory. Run it on an idle machine.

\b
python benchmarks/render_speed.py labels DATA            # a store of procedural clips, of any size
python benchmarks/render_speed.py images FAMILY... [--size 3840x2160 --band 0.0625]
python benchmarks/render_speed.py draft [--baseline CHECKOUT]
python benchmarks/render_speed.py memory
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click
import cv2
from reference_cycles import REPOSITORY_ROOT, time_render
from timing import print_table, time_function

from longflow.click_utils import SizeType
from longflow.dataset import Clip, View, open_store
from longflow.dataset.generate import render
from longflow.dataset.generation.label_job import find_missing_pairs
from longflow.dataset.generation.scene_loader import prepare_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, resolve_clip_specs
from longflow.dataset.labelling.raycast import cast_rays
from longflow.dataset.labelling.tile_binning import bin_triangles
from longflow.dataset.labelling.view_cache import load_view
from longflow.dataset.store.writer import ClipWriter, create_store
from longflow.render.blender import build_script_command, build_script_environment
from longflow.render.postprocess.tonemap import ToneMapper

PAIRS_PER_VIEW = 11  # five gaps in both directions, and stereo
SEED = 71  # no setting was tuned on it
DENSE_SCENE_SCRIPT = """
import bpy, sys
bpy.ops.mesh.primitive_grid_add(x_subdivisions=int(sys.argv[-2]), y_subdivisions=int(sys.argv[-2]), size=8)
bpy.context.object.modifiers.new("Wave", "WAVE")
bpy.ops.wm.save_as_mainfile(filepath=sys.argv[-1], compress=False)
"""


@click.group(help=__doc__)
@click.pass_context
def main(context):
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))


def _time_view_labelling(stored_clip, directory):
    """Return the seconds to ray cast one view and label its pairs, including reads and writes."""
    clip = Clip(stored_clip.path, {**stored_clip.attributes, "labelled": {}})
    clip.labels(View(0, 1), View(0, 0))  # loads the kernels
    clip = Clip(clip.path, clip.attributes)
    shape = {"eyes": clip.eyes, "frames": clip.frames, "width": clip.width, "height": clip.height}
    writer = ClipWriter.create(create_store(directory / "labels"), clip.name, split="test", **shape)
    pairs = find_missing_pairs(clip, range(1, 6))
    start_time = time.perf_counter()
    for source, target in pairs:
        writer.write_labels(source, target, clip.labels(source, target))
    writer.flush()
    seconds_per_pair = (time.perf_counter() - start_time) / len(pairs)

    views = iter(clip.views)
    loaded_view, rendered_depth = load_view(clip, View(0, 0)), clip.depth(View(0, 0))

    def cast_view():
        mesh, camera, view = loaded_view.mesh, loaded_view.camera, next(views)
        vertices = mesh.transform_vertices(camera.projection)
        bins = bin_triangles(
            vertices, mesh.triangles, mesh.repeat_per_triangle("see_through"), camera.frustum
        )
        surface, depth = cast_rays(bins, rendered_depth)
        writer.write_view("surface", view, surface)
        writer.write_view("depth", view, depth)

    return time_function(cast_view, 2) + PAIRS_PER_VIEW * seconds_per_pair


def _tone_map(scene_info, passes):
    return ToneMapper(scene_info).to_srgb(passes)


@main.command("labels")
@click.argument("data")
@click.pass_obj
def benchmark_labels(directory, data):
    """Compare all labels of a view with five one-sample Vector renders, extrapolated from one."""
    rows = []
    for clip in open_store(data).values():
        (spec,) = resolve_clip_specs([clip.path], RenderOptions())
        settings = prepare_scene(spec, directory / clip.name)
        vector_seconds = 5 * time_render(settings, "vector", clip.frames // 2, directory)[1]
        label_seconds = _time_view_labelling(clip, directory)
        size = f"{clip.width}x{clip.height}"
        rows.append([clip.name, size, vector_seconds, label_seconds, vector_seconds / label_seconds])
    print_table(["Clip", "Size", "Five Vector renders, s", "Labels, s", "Ratio"], rows)


@main.command("images")
@click.argument("families", nargs=-1, required=True)
@click.option("--size", type=SizeType(), default="384x256")
@click.option("--band", "width_fraction", default=1.0, help="Fraction of the width that both recipes render.")
@click.pass_obj
def benchmark_images(directory, families, size, width_fraction):
    """Compare one RGB view at standard quality with Kubric's recipe."""
    rows = []
    for spec in resolve_clip_specs(families, RenderOptions(seed=SEED, size=size)):
        settings = prepare_scene(spec, directory / spec.name)
        images, durations = [], []
        for recipe in ("kubric", "standard"):
            passes, render_seconds, scene_info = time_render(
                settings, recipe, 3, directory, width_fraction=width_fraction
            )
            tone_map = partial(_tone_map, scene_info, passes)
            images.append(tone_map())
            durations.append(render_seconds + time_function(tone_map, 1, False))
        family = spec.source.description.family
        rows.append([family, *durations, durations[0] / durations[1], cv2.PSNR(*images)])
    print_table(["Scene", "Kubric's recipe, s", "Standard, s", "Ratio", "PSNR, dB"], rows)


@main.command("draft")
@click.option("--clips", "clip_count", default=24, help="24 is a multiple of both six and eight families.")
@click.option("--eyes", default=2)
@click.option(
    "--baseline", type=click.Path(exists=True, resolve_path=True), help="A checkout to compare with."
)
@click.pass_obj
def benchmark_draft(directory, clip_count, eyes, baseline):
    """Measure labelled 384x256 views per second for the whole `longflow render` command."""
    rows = []
    for checkout in filter(None, (baseline, REPOSITORY_ROOT)):
        options = f"--seed {SEED} --quality draft --eyes {eyes}"
        out = directory / f"data-{len(rows)}"
        # The tiny clips compile the kernels, including that of the blur.
        _time_render_command(checkout, f"{options} --clips 8 --size 32x24 --frames 2", f"{out}-warm-up")
        wall_seconds, cpu_seconds = _time_render_command(
            checkout, f"{options} --clips {clip_count} --size 384x256", out
        )
        view_count = sum(len(clip.views) for clip in open_store(out).values())
        rows.append([checkout, view_count, wall_seconds, cpu_seconds, view_count / wall_seconds])
    print_table(["Checkout", "Views", "Seconds", "CPU seconds", "Views per second"], rows)


def _time_render_command(checkout, options, out):
    """Return the wall and CPU seconds of `longflow render` with the code in `checkout`."""
    command = [sys.executable, "-m", "longflow.app", "render", *options.split(), "--out", out]
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    start = os.times()
    subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
    end = os.times()
    return end.elapsed - start.elapsed, sum(end[2:4]) - sum(start[2:4])


@main.command("memory")
@click.pass_obj
def benchmark_memory(directory):
    """Measure peak memory outside Blender by frame count and triangle count."""
    script_path = directory / "dense.py"
    script_path.write_text(DENSE_SCENE_SCRIPT)
    rows = []
    for subdivisions, frame_count in ((224, 7), (224, 35), (224, 70), (791, 7), (1582, 7)):
        blend_path, out = directory / f"dense-{subdivisions}.blend", directory / f"data-{len(rows)}"
        command = build_script_command(script_path, [str(subdivisions), str(blend_path)])
        subprocess.run(command, env=build_script_environment(), check=True, capture_output=True)
        command = [sys.executable, __file__, "peak", blend_path, out, str(frame_count)]
        rows.append([f"{2 * subdivisions**2:,}", frame_count, float(subprocess.check_output(command))])
    print_table(["Deforming triangles", "Frames at 384x256", "Peak, GB"], rows)


@main.command("peak", hidden=True)
@click.argument("scene")
@click.argument("out")
@click.argument("frame_count", type=int)
def print_peak_memory(scene, out, frame_count):
    """Render `scene` and print this process's peak resident memory in GB."""
    render([scene], out, size=(384, 256), frames=frame_count, eyes=1, quality="draft")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


if __name__ == "__main__":
    main()
