"""Following stores that another process is still rendering."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from longflow.dataset import Clip, open_store
from longflow.errors import LongflowError
from longflow.io.paths import StrPath

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 10.0
STARTUP_POLL_INTERVAL_SECONDS = 1.0
STORE_CREATION_TIMEOUT_SECONDS = 30.0

ClipsByStore = list[list[Clip]]


class StoreFollower:
    """The finished clips of growing stores. The constructor waits until there is a training clip."""

    def __init__(self, stores: Sequence[StrPath]) -> None:
        self._stores = stores
        self._seen_names: list[set[str]] = [set() for _ in stores]
        self.clips_by_store = self._wait_for_stores()
        """The clips of all splits that were finished when the constructor returned."""
        if not self._list_frame_sizes():
            log.info("Waiting for a training clip in %s.", ", ".join(map(str, stores)))
        while not self._list_frame_sizes():
            time.sleep(STARTUP_POLL_INTERVAL_SECONDS)
            for clips, new_clips in zip(self.clips_by_store, self._read_new_clips(), strict=True):
                clips.extend(new_clips)

    @contextmanager
    def watch(self, add_clips: Callable[[ClipsByStore], None]) -> Iterator[None]:
        """Within the block, pass each store's new training clips to `add_clips`, on a background thread.

        Batches have fixed shapes, so a clip is skipped unless an initial training clip has its frame size.
        """
        frame_sizes, is_stopped = self._list_frame_sizes(), threading.Event()

        def is_usable(clip: Clip) -> bool:
            if clip.split == "train" and (clip.width, clip.height) not in frame_sizes:
                message = "%s is skipped until the command is repeated: its size, %dx%d, is new."
                log.warning(message, clip.name, clip.width, clip.height)
                return False
            return clip.split == "train"

        def poll_stores() -> None:
            while not is_stopped.wait(POLL_INTERVAL_SECONDS):
                try:
                    new_clips = [list(filter(is_usable, clips)) for clips in self._read_new_clips()]
                    if any(new_clips):
                        add_clips(new_clips)
                except (LongflowError, OSError) as error:
                    log.warning("Training continues without the newest clips: %s", error)

        thread = threading.Thread(target=poll_stores, name="store-follower")
        thread.start()
        try:
            yield
        finally:
            is_stopped.set()
            thread.join()

    def _wait_for_stores(self) -> ClipsByStore:
        """A renderer that was started at the same time may not have created its store yet."""
        deadline = time.monotonic() + STORE_CREATION_TIMEOUT_SECONDS
        while True:
            try:
                return self._read_new_clips()
            except LongflowError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(STARTUP_POLL_INTERVAL_SECONDS)

    def _read_new_clips(self) -> ClipsByStore:
        clips_by_store = [
            [store[name] for name in store.clip_names if name not in seen_names]
            for store, seen_names in zip(map(open_store, self._stores), self._seen_names, strict=True)
        ]
        for clips, seen_names in zip(clips_by_store, self._seen_names, strict=True):
            seen_names.update(clip.name for clip in clips)
        return clips_by_store

    def _list_frame_sizes(self) -> set[tuple[int, int]]:
        clips = (clip for store_clips in self.clips_by_store for clip in store_clips)
        return {(clip.width, clip.height) for clip in clips if clip.split == "train"}
