"""The examples of the README and the manual run, in each page's order, with options that make them small."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tomllib
from contextlib import chdir
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from generate_reference import PAGES as GENERATED_PAGES

from longflow.app import cli
from longflow.config import to_dict
from longflow.flowtrain import cli as flow_cli
from longflow.flowtrain import config as flow_config
from longflow.images import write_image
from longflow.io.weights import save_weights
from longflow.render.blender import build_script_command, build_script_environment
from longflow.vfi import KIND, presets
from longflow.vfi import cli as vfi_cli
from support.cli import invoke_cli
from support.dask_cluster import DaskCluster, create_loopback_environment
from support.flow import build_tiny_network, save_network
from support.official import build_seeded_checkpoint
from support.synthetic import ROOT
from support.video import make_cross_fade_model, make_pan_frames, write_clip

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"longflow": cli.main, "flowtrain": flow_cli.main, "vfi": vfi_cli.main}
SMALL_OPTIONS = {  # by pattern of the command line; of a repeated option, the last counts
    "longflow render|make_scene.py": "--size 88x66 --quality draft",
    r"(longflow render|make_scene.py)(?! data/)": "--clips 1",
    r"longflow render (?!data/)[a-z]": "--eyes 1 --frames 2",
    "--out mine|--out from-blender|--out clips": "--frames 7",
    "flowtrain stage|vfi finetune": "--preset smoke --steps 1",
    "--k 0..4.*--run runs/(trial|gma|big)": "--k 0",
    "flowtrain export": "--size 32x32 --weights tiny-flow.safetensors",
    "vfi interpolate (?!first|.*--weights|.*--fps 60 +#)": "--weights tiny-vfi.safetensors",
    "-o doubled|-o tuned.mp4|--slow-motion": "--end 3f",
    "flowtrain predict data": "--weights tiny-flow.safetensors",
    "flowtrain eval|vfi eval": "--limit 1",
}
CLIP_FRAME_COUNT = 8
LOOPBACK_OPTIONS = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
TOML_COMMANDS = {
    "flow-training.md": "flowtrain stage --k 0 --config mine.toml --run runs/toml",
    "interpolation.md": "vfi finetune --config mine.toml --run runs/toml",
}
SAVE_SCENE_SCRIPT = """
import bpy, sys
cube = bpy.data.objects["Cube"]
for frame in 1, 4:
    cube.location.x = frame / 10
    cube.keyframe_insert("location", frame=frame)
if sys.argv[-1].endswith(".glb"):
    bpy.ops.export_scene.gltf(filepath=sys.argv[-1])
else:
    bpy.ops.wm.save_as_mainfile(filepath=sys.argv[-1])
"""


def read_examples(page):
    """Return (language, code) for each code block, except plain text and the example that needs SLURM."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in blocks if language != "text" and "SLURM" not in code]


def add_small_options(line):
    line = re.sub(r"clip\.mp4 --gap \d+", f"clip.mp4 --gap {CLIP_FRAME_COUNT - 1}", line)
    arguments = shlex.split(line.replace("torchrun", f"torchrun {LOOPBACK_OPTIONS}"), comments=True)
    for pattern, options in SMALL_OPTIONS.items():
        if re.search(pattern, line) and "--dry-run" not in arguments:
            arguments += ["--"] * (arguments[0] == "blender" and "--" not in arguments) + options.split()
    return arguments


def run_command(line):
    program, *arguments = add_small_options(line)
    if "tcp://HOST:8786" in arguments:
        with DaskCluster(Path("cluster").absolute(), create_loopback_environment(Path.cwd())) as cluster:
            cluster.scale_workers(1)
            run_command(line.replace("tcp://HOST:8786", cluster.address))
    elif program in PROGRAMS:
        invoke_cli(PROGRAMS[program], shlex.join(arguments))
    elif program == "make":  # `make test` would recurse, and the demo has its own test
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
    elif program not in ("source", "pip"):  # the tests run in the environment that these make
        subprocess.run([program, *arguments], check=True)


@pytest.fixture(scope="module")
def user_files(tmp_path_factory):
    """Return a directory with the input files that the pages assume."""
    if not (find_spec("bpy") and (blender := shutil.which("blender"))):
        pytest.skip("the pages need Blender both as a wheel and as a program")
    with chdir(directory := tmp_path_factory.mktemp("mes données")):
        invoke_cli(cli.main, "render --size 256x192 --quality draft")
        run_command("longflow export data --format sintel --gaps 1 --out exported")
        Path("save.py").write_text(SAVE_SCENE_SCRIPT)
        for name, program in ("shot.blend", blender), ("model.glb", None):
            command = build_script_command(directory / "save.py", [str(directory / name)], program)
            subprocess.run(command, env=build_script_environment(), check=True)
        torch.save(build_seeded_checkpoint("raft"), "raft-things.pth")
        tiny_network = build_tiny_network(
            scale=8,
            encoder_widths=(8, 8),
            lookup_widths=(8,),
            mask_width=None,
            separable_gru=False,
            iterations=1,
        )
        save_network(tiny_network, Path("tiny-flow.safetensors"))
        model = make_cross_fade_model()
        save_weights("tiny-vfi.safetensors", model, KIND, to_dict(model.config), {})
        images = make_pan_frames(30, size=(64, 64))
        write_clip("clip.mp4", images[:CLIP_FRAME_COUNT])
        for name, image in zip(["first", "second", "frames/1", "frames/2", "photos/1"], images, strict=False):
            write_image(f"{name}.png", image)
        for name in "render", "docs":
            Path(name).symlink_to(ROOT / name)
    return directory


@pytest.mark.parametrize("page", [*filter(read_examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, user_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(user_files, tmp_path / "mon projet", symlinks=True))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("PWD", str(Path.cwd()))  # as a shell does; Blender resolves relative paths with it
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    if page.name == "flow-prediction.md":
        Path("exported").rename("sintel")
    if page.name in ("README.md", "rendering.md"):  # these render ./data themselves
        shutil.rmtree("data")
    blocks, namespace = read_examples(page), {}
    for language, code in sorted(blocks, key=lambda block: block[0] != "toml"):
        if language == "toml":
            Path("mine.toml").write_text(code)
        elif language == "python":
            exec(code, namespace)
        else:
            assert language == "sh", f"Name the language of this block:\n{code}"
            for line in filter(None, code.splitlines()):
                run_command(line)
    if page.name in TOML_COMMANDS:
        run_command(TOML_COMMANDS[page.name])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("filename", GENERATED_PAGES)
def test_generated_page_is_current(filename):
    expected = GENERATED_PAGES[filename]()
    assert (ROOT / "docs" / filename).read_text("utf-8") == expected, "Run python docs/generate_reference.py"


def test_every_package_is_installed():
    init_paths = glob("longflow/**/__init__.py", root_dir=ROOT, recursive=True)  # noqa: PTH207 (follows links)
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(packages) == {".".join(Path(path).parent.parts) for path in init_paths}


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/recipes/*.toml")), ids=lambda path: path.name)
def test_training_config_is_valid(path):
    trainer = presets if path.name.startswith("interpolation") else flow_config
    preset = "paper" if path.name.startswith("raft") else "packaged"
    assert trainer.resolve_config(preset, overrides=path) != trainer.resolve_config(preset)
