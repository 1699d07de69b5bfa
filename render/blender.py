"""Locate Blender and send it requests. A subprocess isolates its crashes and its Python interpreter."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Self, cast

import longflow
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.render import DEFAULT_TIMEOUT_SECONDS
from longflow.render.protocol import (
    ALL_RESOURCES,
    RESPONSE_MARKER,
    OpenSceneRequest,
    RenderedFrame,
    RenderFrameRequest,
    RenderSettings,
    Request,
    ResourceAllocation,
    Response,
    SceneInfo,
    encode_request,
)
from longflow.render.temp_directory import TempDirectory
from longflow.render.watchdog import Watchdog, kill_process_tree

WORKER_SCRIPT = Path(__file__).parent / "worker" / "main.py"
LOG_TAIL_LINE_COUNT = 12
# glibc then reuses a render's buffers for the next one, which avoids half of the page faults.
MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_TOP_PAD_": str(2**26),
}


def build_script_command(script: Path, arguments: list[str], program: StrPath | None = None) -> list[str]:
    """Return the command that runs `script` in `program`, else the bpy wheel, else `blender` on PATH.

    As in a shell, only a string without a directory is searched on PATH. A path object is always a file.
    """
    if program is None and importlib.util.find_spec("bpy"):
        return [sys.executable, "-P", str(script), "--", *arguments]
    # `Path` drops a leading "./", so `which` would take it for a command name.
    command = Path(program).absolute() if isinstance(program, os.PathLike) else program or "blender"
    executable = shutil.which(command)
    if executable is None:
        problem = f"{program} is not an executable" if program else "Blender was not found"
        raise LongflowError(
            f"{problem}. Install longflow's `render` extra, or pass the path of Blender with --blender."
        )
    options = ["--background", "--factory-startup", "--disable-autoexec", "--python-exit-code", "1"]
    return [str(Path(executable).absolute()), *options, "--python", str(script), "--", *arguments]


def build_script_environment() -> dict[str, str]:
    """Return the environment variables for a Blender subprocess.

    A distribution's Blender loads the standard library of the first Python on PATH, so the system
    directories come first.
    """
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONHOME", "PYTHONPATH")}
    return {**environment, "PATH": os.defpath + os.pathsep + environment.get("PATH", "")}


class BlenderProcess:
    """A worker process that renders clips sequentially. It starts on first use and after a crash.

    `timeout` limits each request, in seconds.
    """

    def __init__(self, program: StrPath | None = None, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._command = build_script_command(WORKER_SCRIPT, [str(Path(longflow.__file__).parent)], program)
        self._temp_directory = TempDirectory()
        self.scratch_directory = self._temp_directory.path
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._is_interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the process and delete `scratch_directory`."""
        self.stop()
        self._temp_directory.close()

    def interrupt(self) -> None:
        """Fail the current request and all later ones. Thread-safe."""
        self._is_interrupted = True
        self.kill()

    def kill(self) -> None:
        """Fail the current request. Thread-safe."""
        if process := self._process:
            kill_process_tree(process.pid)

    def start(self) -> subprocess.Popen[str]:
        """Start the process unless it is running, and return it."""
        if self._process is None and not self._is_interrupted:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env={
                    **MALLOC_ENVIRONMENT,
                    **build_script_environment(),
                    "TMPDIR": str(self.scratch_directory),
                },
                process_group=0,  # if Ctrl-C reached Blender, its exit would be reported as a crash
            )
        if self._is_interrupted or not self._process:
            raise LongflowError("Rendering was interrupted.")
        return self._process

    def stop(self) -> None:
        """Kill the process and wait for it to exit. The next request starts a new one."""
        if self._process is not None:
            kill_process_tree(self._process.pid)
            self._process.communicate()
            self._process = None

    def open_scene(
        self,
        settings: RenderSettings,
        scratch_directory: Path,
        allocation: ResourceAllocation = ALL_RESOURCES,
        root: Path | None = None,
    ) -> SceneInfo:
        """Load `settings.source` and return its resolved settings. See `OpenSceneRequest`."""
        request = OpenSceneRequest(settings, str(scratch_directory), allocation, str(root) if root else None)
        return cast(SceneInfo, self.send_request(request))

    def render_frame(self, index: int, is_consecutive: bool) -> RenderedFrame:
        """Render frame `index` of the open scene and return its files. See `RenderFrameRequest`."""
        return cast(RenderedFrame, self.send_request(RenderFrameRequest(index, is_consecutive)))

    def send_request(self, request: Request) -> SceneInfo | RenderedFrame:
        """Send `request` and wait for its result. Raise LongflowError if Blender fails, exits or hangs."""
        process, response_path = self.start(), self.scratch_directory / "response.json"
        assert process.stdin and process.stdout
        log_tail: deque[str] = deque(maxlen=LOG_TAIL_LINE_COUNT)
        try:
            os.write(process.stdin.fileno(), encode_request(request, response_path))
        except BrokenPipeError:
            log_tail.append("Blender closed its stdin before the request was sent.\n")
        with Watchdog(process.pid, self._timeout) as watchdog:
            for line in process.stdout:
                if line.rstrip() == RESPONSE_MARKER:
                    response: Response = json.loads(response_path.read_text())
                    if "error" in response:
                        raise LongflowError(response["error"])
                    return response["result"]
                if line.strip():
                    log_tail.append(line)
            exit_status = process.wait()
        self._process = None
        process.communicate()
        reason = watchdog.kill_reason or f"exited with status {exit_status}"
        raise LongflowError(f"Blender {reason}. Last output:\n{''.join(log_tail).rstrip() or '(none)'}")
