"""The resources that one process reuses across tasks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from longflow.dataset.scheduling.events import EventHandler
from longflow.dataset.store.clip import Clip
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.render import DEFAULT_TIMEOUT_SECONDS
from longflow.render.protocol import ALL_RESOURCES
from longflow.render.session import BlenderSession
from longflow.render.temp_directory import TempDirectory


class FatalError(LongflowError):
    """An error that would recur for every clip, and therefore aborts the run."""


@dataclass(frozen=True)
class RendererConfig:
    """How a worker starts Blender."""

    executable: StrPath | None = None  # None selects the bpy wheel, or else `blender` on PATH
    timeout: float = DEFAULT_TIMEOUT_SECONDS  # seconds per frame
    max_sessions: int = 1  # concurrent Blender processes


class WorkerContext:
    """A pool of Blender sessions, a stop flag and an event handler, shared by a process's tasks."""

    def __init__(self, renderer: RendererConfig, emit_event: EventHandler) -> None:
        self.emit_event = emit_event
        self.allocation = ALL_RESOURCES
        self.labelling_lock = threading.Lock()  # one labelling task uses all cores and the whole view cache
        self.assembled_clip: Clip | None = None  # the latest; the view cache is keyed by this instance
        self.stopped = threading.Event()
        self._renderer = renderer
        self._session_slots = threading.Semaphore(renderer.max_sessions)
        self._sessions: list[BlenderSession] = []
        self._idle_sessions: list[BlenderSession] = []
        self._temp_directories: list[TempDirectory] = []

    def raise_if_stopped(self) -> None:
        """Raise FatalError after `stop`. Call it before each write: the store may have a new writer."""
        if self.stopped.is_set():
            raise FatalError("The run was stopped.")

    def stop(self) -> None:
        """Interrupt the running tasks, from another thread."""
        self.stopped.set()
        for session in self._sessions:
            session.blender.interrupt()

    def close(self) -> None:
        """Release all sessions and temporary files. No task may be running."""
        self.stop()
        for session in self._sessions:
            session.close()
        for directory in self._temp_directories:
            directory.close()

    @contextmanager
    def acquire_session(self) -> Iterator[BlenderSession]:
        """Yield an idle Blender session, blocking while `max_sessions` are in use."""
        with self._session_slots:
            try:
                session = self._idle_sessions.pop()
            except IndexError:
                session = self._create_session()
            try:
                self.raise_if_stopped()
                yield session
            finally:
                self._idle_sessions.append(session)

    @cached_property
    def download_directory(self) -> Path:
        """Return the temporary directory for this worker's copies of input files."""
        self._temp_directories.append(TempDirectory())
        return self._temp_directories[-1].path

    def _create_session(self) -> BlenderSession:
        try:
            session = BlenderSession(self._renderer.executable, self._renderer.timeout)
        except LongflowError as error:
            raise FatalError(str(error)) from error
        self._sessions.append(session)
        return session
