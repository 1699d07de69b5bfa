"""`longflow render` and `longflow label` with a real Blender."""

import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from longflow.app.cli import main
from longflow.dataset import View, open_store
from longflow.dataset.generate import render
from longflow.dataset.store.writer import create_store
from longflow.errors import LongflowError
from longflow.render.blender import build_script_command, build_script_environment
from support.cli import invoke_cli
from support.processes import hash_tree
from support.synthetic import ROOT

TINY_OPTIONS = ["--size", "64x48", "--quality", "draft"]
wheel_only = pytest.mark.parametrize("blend_scenes", ["wheel"], indirect=True)
program_only = pytest.mark.parametrize("blend_scenes", ["program"], indirect=True)


def run_make_scene(blend_scenes, working_directory, *options, scene_name=None):
    """Run `blender -b [SCENE.blend] -P render/make_scene.py -- OPTIONS`."""
    scene = [blend_scenes.directory / f"{scene_name}.blend"] if scene_name else []
    command = [blend_scenes.program, "-b", *scene, "-P", ROOT / "render" / "make_scene.py", "--", *options]
    environment = {**os.environ, "LONGFLOW_PYTHON": sys.executable}
    return subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)


def write_gltf(path, animations):
    """Write a triangle (node 0) 4 m in front of a camera (node 1) with a focal length of 64 pixels.

    Each animation is (name, node, metres), and translates that node along x.
    """
    values = [-9, -9, -4, 9, -9, -4, 0, 9, -4, 0, 1 / 24]
    accessors = [
        {"count": 3, "type": "VEC3", "min": [-9, -9, -4], "max": [9, 9, -4]},
        {"count": 2, "type": "SCALAR", "min": [0], "max": [1 / 24], "byteOffset": 36},
    ]
    gltf_animations = []
    for name, node, metres in animations:
        channel = {"sampler": 0, "target": {"node": node, "path": "translation"}}
        sampler = {"input": 1, "output": len(accessors)}
        gltf_animations.append({"name": name, "channels": [channel], "samplers": [sampler]})
        accessors.append({"count": 2, "type": "VEC3", "byteOffset": 4 * len(values)})
        values += [0, 0, 0, metres, 0, 0]
    np.float32(values).tofile(path.with_suffix(".bin"))
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [{"mesh": 0}, {"camera": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "cameras": [{"type": "perspective", "perspective": {"yfov": 2 * np.arctan(24 / 64), "znear": 0.1}}],
        "buffers": [{"uri": path.with_suffix(".bin").name, "byteLength": 4 * len(values)}],
        "bufferViews": [{"buffer": 0, "byteLength": 4 * len(values)}],
        "accessors": [{"bufferView": 0, "componentType": 5126, **accessor} for accessor in accessors],
    }
    path.write_text(json.dumps(document | ({"animations": gltf_animations} if animations else {})))
    return path


@program_only
def test_make_scene_renders_stereo_clip_whose_flow_warps_images(blend_scenes, tmp_path):
    import xarray  # slow to import

    result = run_make_scene(blend_scenes, tmp_path, "--size", "160x90", "--quality", "draft")
    assert result.returncode == 0, result.stderr
    assert "renders on" in result.stderr
    (clip,) = open_store(tmp_path / "data").values()
    assert (clip.eyes, clip.frames, clip.gaps) == (2, 7, (1, 2, 3, 4, 5))
    pixels = np.dstack(np.meshgrid(np.arange(clip.width), np.arange(clip.height))).astype(np.float32)
    for source, target in [(View(0, 0), View(0, 5)), (View(1, 6), View(1, 4)), (View(0, 3), View(1, 3))]:
        assert clip.is_pair_stored(source, target)
        labels = clip.labels(source, target)
        coordinates = pixels + np.nan_to_num(labels.flow)
        warped = cv2.remap(
            clip.rgb(target), coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        error = cv2.absdiff(warped, clip.rgb(source))[labels.match]
        assert labels.match.mean() > 0.25
        assert error.max() <= clip.attributes["colour_threshold"] + 4  # OpenCV rounds coordinates to 1/32
        assert error.mean() < 8
    tree = xarray.open_datatree(tmp_path / "data", engine="zarr", consolidated=False)[clip.name]
    np.testing.assert_array_equal(tree["depth"][1, 2], clip.depth(View(1, 2)))
    np.testing.assert_array_equal(tree["intrinsics"], clip.intrinsics)


@program_only
def test_make_scene_renders_open_file_and_propagates_errors(blend_scenes, tmp_path):
    assert (
        run_make_scene(blend_scenes, tmp_path, *TINY_OPTIONS, "--eyes=1", scene_name="steps").returncode == 0
    )
    assert list(open_store(tmp_path / "data")) == ["steps"]
    result = run_make_scene(blend_scenes, tmp_path, scene_name="panoramic")
    assert result.returncode != 0
    assert "is panoramic" in result.stderr
    assert "Traceback" not in result.stderr


def test_file_without_camera_or_light_gets_defaults_and_is_not_modified(blend_scenes, tmp_path):
    expected_hashes = hash_tree(blend_scenes.directory)
    options = [
        *TINY_OPTIONS,
        "--eyes=1",
        *(["--blender", blend_scenes.program] if blend_scenes.program else []),
    ]
    result = invoke_cli(main, "render", blend_scenes.directory / "bare.blend", "--out", tmp_path, *options)
    assert "Missing file: //lost bark.png" in result.output
    assert hash_tree(blend_scenes.directory) == expected_hashes  # its embedded script would create a file
    clip = open_store(tmp_path)["bare"]
    for view in (View(0, 0), View(0, 1)):
        foreground = np.isfinite(clip.depth(view))
        assert foreground.sum() == foreground[1:-1, 1:-1].sum() > 100
        assert clip.rgb(view)[foreground].mean() > 40


@wheel_only
def test_gltf_animation_is_preserved(blend_scenes, tmp_path):
    script = tmp_path / "export.py"
    script.write_text(
        "import bpy, sys\nbpy.ops.wm.open_mainfile(filepath=sys.argv[-2])\n"
        "bpy.ops.export_scene.gltf(filepath=sys.argv[-1], export_cameras=True)"
    )
    command = build_script_command(
        script, [str(blend_scenes.directory / "steps.blend"), str(tmp_path / "model.glb")]
    )
    subprocess.run(command, env=build_script_environment(), check=True)
    model = (tmp_path / "model.glb").rename(tmp_path / "modèle.GLB")
    clip = render([model], tmp_path / "data", size=(64, 48), quality="draft", eyes=1)["modèle"]
    np.testing.assert_allclose(clip.flow(View(0, 1), View(0, 3)) - (12, 3.2), 0, atol=0.01)


@wheel_only
def test_gltf_plays_first_animation_per_object_and_warns(blend_scenes, tmp_path):
    animated = write_gltf(tmp_path / "animated.gltf", [("Walk", 0, 0.25), ("Run", 0, 1), ("Pan", 1, -0.125)])
    static = write_gltf(tmp_path / "static.gltf", [])
    # DVC and git-annex replace a file with a symlink whose target is not beside its buffer.
    animated.symlink_to(animated.rename(tmp_path.parent / f"{tmp_path.name}-blob"))
    options = ["--out", tmp_path / "data", "--eyes", 1, "--gaps", 2, *TINY_OPTIONS]
    output = invoke_cli(main, "render", animated, static, *options).output
    flow = open_store(tmp_path / "data")["animated"].flow(View(0, 0), View(0, 1))
    np.testing.assert_allclose(flow - (16 * 0.375, 0), 0, atol=0.01)
    assert "animated: Not played, since an earlier animation moves the same objects: Run." in output
    assert "animated: The clip is too short for --gaps 2" in output
    assert "static: Nothing moves" in output
    assert "animated: Nothing moves" not in output


@wheel_only
def test_invalid_scenes_are_reported_and_others_finish(blend_scenes, tmp_path):
    (tmp_path / "broken.blend").write_bytes(b"not a scene")
    scenes = (
        tmp_path / "broken.blend",
        *(blend_scenes.directory / f"{name}.blend" for name in ("panoramic", "zoom")),
    )
    result = invoke_cli(
        main, "render", *scenes, "--out", tmp_path / "data", *TINY_OPTIONS, error="2 of 3 clips failed"
    )
    assert "cannot open" in result.stderr
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["zarr.json", "zoom"]


@wheel_only
def test_unrelated_directory_with_clip_name_is_preserved(blend_scenes, tmp_path):
    (create_store(tmp_path).path / "zoom").mkdir()
    scene = shutil.copy(blend_scenes.directory / "zoom.blend", tmp_path / "zoom")
    invoke_cli(main, "render", scene, "--out", tmp_path, *TINY_OPTIONS, error="has unrelated files")
    assert [path.name for path in (tmp_path / "zoom").iterdir()] == ["zoom.blend"]


@wheel_only
def test_unknown_fraction_is_reported_by_object(blend_scenes, tmp_path):
    scene = blend_scenes.directory / "remeshed.blend"
    output = invoke_cli(main, "render", scene, "--out", tmp_path, "--eyes", 1, *TINY_OPTIONS).output
    assert "labels are unknown" in output
    assert "'Remeshed' 3" in output  # a third of the image


@wheel_only
def test_added_gaps_equal_rendered_and_computed_gaps(blend_scenes, tmp_path):
    scene = blend_scenes.directory / "particles.blend"
    incremental_store, complete_store = tmp_path / "incremental", tmp_path / "single run"
    for out, gaps in ((incremental_store, "1"), (complete_store, "1,4")):
        invoke_cli(main, "render", scene, "--out", out, "--gaps", gaps, *TINY_OPTIONS)
    pair = View(1, 6), View(1, 2)
    computed = open_store(incremental_store)["particles"].labels(*pair)
    assert "Added 16 pairs" in invoke_cli(main, "label", incremental_store, "--gaps", "4,1").output
    assert "Added 0 pairs" in invoke_cli(main, "label", incremental_store, "--gaps", "4").output
    invoke_cli(main, "label", incremental_store, "--gaps", "8", error="gaps is [8]; expected 1 to 7")
    for out in (incremental_store, complete_store):
        clip = open_store(out)["particles"]
        assert clip.is_pair_stored(*pair)
        for field in ("flow", "status", "distance"):
            np.testing.assert_array_equal(getattr(clip.labels(*pair), field), getattr(computed, field))


@wheel_only
def test_rerun_keeps_finished_clip_and_rejects_changed_settings(blend_scenes, tmp_path):
    scene = shutil.copy(blend_scenes.directory / "zoom.blend", tmp_path)
    arguments = ["render", scene, "--out", tmp_path / "data", *TINY_OPTIONS]
    invoke_cli(main, *arguments)
    expected_hashes = hash_tree(tmp_path / "data")
    assert "1 of 1 clips are in" in invoke_cli(main, *arguments).output
    invoke_cli(main, *arguments, "--eyes", 1, error="eyes was 2, now 1")
    shutil.copy(blend_scenes.directory / "shift.blend", scene)
    invoke_cli(main, *arguments, error="scene.sha256 was")
    assert hash_tree(tmp_path / "data") == expected_hashes


@wheel_only
def test_noise_is_uncorrelated_between_frames_and_eyes(blend_scenes, tmp_path):
    clip = blend_scenes.render("noisy", tmp_path, eyes=2, baseline=1e-6)
    reference, *others = (
        clip.rgb(view)[..., 0].ravel().astype(float) for view in (View(0, 0), View(0, 1), View(1, 0))
    )
    assert reference.std() > 1
    assert all(abs(np.corrcoef(reference, other)[0, 1]) < 0.3 for other in others)


def test_persistent_render_data_does_not_change_frames(blend_scenes, tmp_path):
    # The second scene reuses the first one's Blender process, and its second frame reuses Cycles' data.
    scenes = [blend_scenes.directory / f"{name}.blend" for name in ("zoom", "instances")]
    sequence = render(scenes, tmp_path / "sequence", blender=blend_scenes.program, quality="draft", frames=2)
    single_frame = blend_scenes.render("instances", tmp_path / "single", first_frame=2, frames=1)
    np.testing.assert_array_equal(single_frame.rgb(View(0, 0)), sequence["instances"].rgb(View(0, 1)))
    np.testing.assert_array_equal(single_frame.depth(View(0, 0)), sequence["instances"].depth(View(0, 1)))


def test_dry_run_reports_counts_and_writes_nothing(tmp_path):
    output = invoke_cli(main, "render", "relayflow", "--out", tmp_path / "data", "--dry-run").output
    assert "35 of 35 clips" in output
    assert "8,400 images" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stret"], "is not a scene"),
        (["nowhere.blend"], "no file nowhere.blend"),
        ([ROOT / "docs"], "put --out before it"),
        ([ROOT / "LICENSE"], "save a .blend"),
        (["--size", "4k"], "WIDTHxHEIGHT"),
        (["--size", "99999x8"], "16 to 16384 pixels on each side"),
        (["--frames", "9:3"], "FIRST:LAST"),
        (["--frames=-2:3"], "first_frame is -2; expected 0 or more"),
        (["--frames", "3", "--gaps", "5"], "gaps is [5]"),
        (["--baseline", "nan"], "baseline is NaN"),
        (["--workers", "99999"], "it must be 1 to"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
        (["--blender", "no such program"], "is not an executable"),
    ],
)
def test_invalid_argument_error_names_cause(tmp_path, arguments, message):
    invoke_cli(main, "render", *arguments, "--out", tmp_path, error=message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gaps": [0, 1]}, "gaps.0 is 0; it must be greater than 0"),
        ({"gaps": []}, r"gaps is \[\]"),
        ({"frames": 0}, "frames is 0; it must be greater than 0"),
        ({"timeout": 0}, "timeout is 0"),
        ({"qualty": "draft"}, "qualty"),
        ({"assets": {"textures": "photos"}}, "not for files"),
    ],
)
def test_invalid_keyword_is_rejected_before_store_is_created(tmp_path, options, message):
    (tmp_path / "shot.blend").touch()
    with pytest.raises(LongflowError, match=message):
        render(tmp_path / "shot.blend", tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()


def test_blender_crash_error_has_status_and_output(tmp_path):
    executable = tmp_path / "crashing"
    executable.write_text("#!/bin/sh\necho simulated crash\nexit 3\n")
    executable.chmod(0o755)
    with pytest.raises(LongflowError, match=r"(?s)status 3.*simulated crash"):
        render(["clutter"], tmp_path / "data", blender=executable, size=(64, 48))
    assert json.loads((tmp_path / "data" / "zarr.json").read_text())["attributes"]["version"] == 1
