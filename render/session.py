"""Reuse an open scene across tasks, and render the next frame while the caller stores the current one."""

import shutil
import threading
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import closing
from pathlib import Path

from longflow.io.paths import StrPath
from longflow.render.blender import BlenderProcess
from longflow.render.protocol import RenderedFrame, SceneInfo
from longflow.runtime.prefetch import prefetch_map


class BlenderSession:
    """A Blender process with one open scene, so that a later frame range continues its simulations."""

    def __init__(self, program: StrPath | None, timeout: float) -> None:
        self.blender = BlenderProcess(program, timeout)
        self._scene_directory = self.blender.scratch_directory / "scene"
        self._cached_scene: tuple[Hashable, SceneInfo] | None = None
        self._next_index = 0

    def close(self) -> None:
        """Stop Blender, reject later requests and delete the temporary files."""
        self.blender.interrupt()
        self.blender.close()

    def open_scene(
        self, key: Hashable, first_index: int, load_scene: Callable[[BlenderProcess, Path], SceneInfo]
    ) -> SceneInfo:
        """Return the info of scene `key`, loading it unless it is open and has not passed `first_index`.

        `load_scene` receives the process and a scratch directory that does not exist yet.
        """
        if not (self._cached_scene and self._cached_scene[0] == key and self._next_index <= first_index):
            self._cached_scene, self._next_index = None, 0
            self.blender.start()  # startup overlaps the generation of a procedural scene
            shutil.rmtree(self._scene_directory, ignore_errors=True)
            self._cached_scene = key, load_scene(self.blender, self._scene_directory)
        return self._cached_scene[1]

    def render_frames(self, indices: Sequence[int]) -> Generator[tuple[int, RenderedFrame], None, None]:
        """Yield `(index, frame)` for the ascending `indices`, rendering one frame ahead.

        A frame's files are deleted when the next one is requested. Close the generator before `open_scene`.
        """
        scene, self._cached_scene = self._cached_scene, None  # its state is unknown after a failure
        was_killed = threading.Event()

        def render_frame(position: int) -> tuple[int, RenderedFrame]:
            index = indices[position]
            is_consecutive = position > 0 and indices[position - 1] == index - 1
            return index, self.blender.render_frame(index, is_consecutive)

        def cancel_render() -> None:  # an unneeded frame may take minutes
            was_killed.set()
            self.blender.kill()

        frames = prefetch_map(render_frame, range(len(indices)), depth=1, on_cancel=cancel_render)
        try:
            with closing(frames):
                for index, frame in frames:
                    yield index, frame
                    _delete_frame_files(frame)
        finally:
            if was_killed.is_set():  # the response may have preceded the kill, which then went unnoticed
                self.blender.stop()
        self._cached_scene, self._next_index = scene, indices[-1] + 1


def _delete_frame_files(frame: RenderedFrame) -> None:
    for path in {*frame["images"], *frame["depths"], *frame.get("volumes", ())}:
        Path(path).unlink()
    shutil.rmtree(frame["exported"]["folder"])
