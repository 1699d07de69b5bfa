"""Selects clips and frames within a size budget, and writes the viewer page."""

import zlib
from collections.abc import Sequence
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path

import numpy as np

from longflow.dataset.backends.locations import get_backend
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store
from longflow.dataset.viewer.excerpt import ClipExcerpt
from longflow.dataset.viewer.panels import render_clip, render_legends
from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.overwrite import check_output_paths
from longflow.io.paths import StrPath
from longflow.progress import track_progress
from longflow.reporting.html_page import render_page

PAGE_SUFFIXES = (".html", ".htm")
MAX_DEFAULT_CLIPS = 24
DEFAULT_FRAME_COUNT = 12
TARGET_PAGE_BYTES = 40 * 10**6
MAX_PAGE_BYTES = 300 * 10**6  # half of the maximum string length in browsers


def write_viewer(
    store: Store,
    path: StrPath,
    clip_names: Sequence[str] = (),
    frames: range | None = None,
    width: int = 640,
    scale: float | None = None,
    *,
    overwrite: bool = False,
) -> list[ClipExcerpt]:
    """Write the page to `path` and return the excerpts on it.

    `width` limits the longer side of the panels, and `scale` is the flow magnitude at full saturation; both
    are in pixels. Without `clip_names`, clips are selected evenly up to TARGET_PAGE_BYTES.
    Unless `overwrite`, the only existing file that is replaced is an unedited viewer page.
    """
    _check_output_path(Path(path), store, overwrite)
    frames = frames or range(DEFAULT_FRAME_COUNT)
    if clip_names:
        clips = [_get_clip(store, name) for name in dict.fromkeys(clip_names)]
        excerpts = [ClipExcerpt.from_clip(clip, frames, width) for clip in clips]
    else:
        store.check_not_empty()
        excerpts = _select_excerpts(list(store.values()), frames, width)
    if (page_bytes := _estimate_page_bytes(excerpts)) > MAX_PAGE_BYTES:
        raise LongflowError(
            f"The page would have about {page_bytes / 1e6:.0f} MB; the limit is "
            f"{MAX_PAGE_BYTES // 10**6} MB. Choose fewer clips, fewer --frames or a smaller --width."
        )
    with track_progress("Drawing", sum(len(excerpt.pairs) for excerpt in excerpts), "pairs") as advance:
        clip_data = [render_clip(excerpt, scale, advance) for excerpt in excerpts]
    store_name = store.path.resolve().name
    data = {
        "storeName": store_name,
        "clipCount": len(store.clip_names),
        "clips": clip_data,
        "legends": render_legends(),
    }
    body, css, script = (
        files(__package__).joinpath(f"viewer.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    page = render_page(f"{store_name} - longflow", body, css, script, data).encode("utf-8", "replace")
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(page + _make_signature(page))
    return excerpts


def _check_output_path(path: Path, store: Store, overwrite: bool) -> None:
    target, store_path = path.resolve(), get_backend(store.path).get_local_path(store.path)
    is_in_store = store_path and target.is_relative_to(store_path.resolve())
    inputs = [target] if is_in_store and target.suffix.lower() not in PAGE_SUFFIXES else []
    check_output_paths([path], inputs, overwrite or _is_unedited_page(path))


def _is_unedited_page(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > 2 * MAX_PAGE_BYTES:
        return False
    content, signature_length = path.read_bytes(), len(_make_signature(b""))
    return content.endswith(_make_signature(content[:-signature_length]))


def _make_signature(page: bytes) -> bytes:
    return f"<!-- longflow view {zlib.crc32(page):08x} -->\n".encode()


def _get_clip(store: Store, name: str) -> Clip:
    try:
        return store[name]
    except KeyError:
        similar_names = get_close_matches(name, store.clip_names, cutoff=0)
        raise LongflowError(
            f"{store.path} has no clip {name!r}; the most similar names are {similar_names}."
        ) from None


def _select_excerpts(clips: list[Clip], frames: range, width: int) -> list[ClipExcerpt]:
    """Return as many evenly spaced clips as fit in TARGET_PAGE_BYTES, and at least one."""
    clips = [clip for clip in clips if clip.frames > frames.start] or clips
    for clip_count in range(min(len(clips), MAX_DEFAULT_CLIPS), 0, -1):
        indices = np.linspace(0, len(clips), clip_count, endpoint=False).astype(int)
        excerpts = [ClipExcerpt.from_clip(clips[index], frames, width) for index in indices]
        if _estimate_page_bytes(excerpts) <= TARGET_PAGE_BYTES:
            break
    return excerpts


def _estimate_page_bytes(excerpts: list[ClipExcerpt]) -> int:
    """Estimate the page size, with constants fitted to rendered clips."""
    return sum(
        (len(excerpt.pairs) + len(excerpt.views) * (1 + excerpt.clip.has_geometry))
        * (60_000 + excerpt.size[0] * excerpt.size[1] * 5 // 6)
        for excerpt in excerpts
    )
