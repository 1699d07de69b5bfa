"""`blender -b [shot.blend] -P render/make_scene.py [-- OPTIONS]`: run `longflow render` with this Blender.

Labelling needs NumPy and numba, which Blender's Python may lack, so it runs in the project's interpreter.
"""

import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import bpy


def find_longflow_command() -> list[str]:
    """Return the longflow command from LONGFLOW_PYTHON, else the repository's .venv, else PATH."""
    venv = Path(__file__).resolve().parent.parent / ".venv"
    interpreters = [venv / "bin" / "python", venv / "Scripts" / "python.exe"]
    python = os.environ.get("LONGFLOW_PYTHON") or next(
        (str(path) for path in interpreters if path.exists()), None
    )
    if python:
        return [python, "-P", "-m", "longflow.app"]
    if executable := shutil.which("longflow"):
        return [executable]
    raise FileNotFoundError("longflow is not installed. Run `make install`, or set LONGFLOW_PYTHON.")


def main() -> int:
    """Run `longflow render` on the open file, if any, and return its exit status."""
    options = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    scene_paths = [bpy.data.filepath] if bpy.data.filepath else []
    blender_option = ["--blender", bpy.app.binary_path] if bpy.app.binary_path else []
    try:
        return subprocess.call([*find_longflow_command(), "render", *scene_paths, *blender_option, *options])
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    try:
        exit_status = main()
    except BaseException:  # Blender exits with status 0 after an uncaught exception
        traceback.print_exc()
        exit_status = 1
    if exit_status:
        sys.exit(exit_status)
