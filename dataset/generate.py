"""The entry point of `longflow render`: render clips into a store, or resume an interrupted run."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from shutil import rmtree
from typing import TYPE_CHECKING, Any

from longflow.config import check_value
from longflow.dataset.backends.locations import StrLocation, remove_path
from longflow.dataset.generation.asset_paths import index_asset_paths, strip_asset_paths
from longflow.dataset.generation.file_transfer import UPLOAD_DIRECTORY, FileUploader
from longflow.dataset.generation.label_job import LabelJob, find_missing_pairs
from longflow.dataset.generation.render_job import RenderJob
from longflow.dataset.generation.scene_loader import list_input_files, open_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, Scenes, resolve_clip_specs
from longflow.dataset.scheduling.events import create_event_handler
from longflow.dataset.scheduling.executor import Executor
from longflow.dataset.scheduling.task import ClipJob
from longflow.dataset.scheduling.worker_context import RendererConfig
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.clip_directory import reject_directory_symlinks
from longflow.dataset.store.clip_list import lock_store
from longflow.dataset.store.reader import Store, open_store
from longflow.dataset.store.staging import StagedClip
from longflow.dataset.store.writer import create_store
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.io.resume import check_resume_settings
from longflow.progress import track_progress
from longflow.render import DEFAULT_TIMEOUT_SECONDS
from longflow.render.blender import BlenderProcess
from longflow.scenes.clip_spec import ClipExtent, ClipSpec, FileSource, ProceduralSource
from longflow.scenes.version1 import adopt_version1_clips, is_outdated_scene

if TYPE_CHECKING:
    from distributed.deploy.cluster import Cluster

logger = logging.getLogger(__name__)

MAX_SMALL_VIEW_PIXELS = 640 * 480


def render(
    scenes: Scenes = (),
    out: StrLocation = "data",
    *,
    blender: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    workers: int | None = None,
    scheduler: "str | Cluster | None" = None,
    **options: Any,
) -> Store:
    """Render and label `scenes` into the store `out`, keeping finished work, and return the store.

    `scenes` are families, recipes, scene files or clip directories. `blender` is the executable, and
    `timeout` is in seconds per frame. `workers` starts that many local processes; `scheduler` is a Dask
    cluster or its address. The other keywords are `clips`, `seed`, `size`, `first_frame`, `frames`, `gaps`,
    `eyes`, `baseline`, `quality`, `passes`, `split` and `assets`, as for `longflow render`, and `scene`, a
    dictionary like a recipe's `[scene]` table.
    """
    executor = Executor(workers, scheduler)
    specs = resolve_clip_specs(scenes, RenderOptions.from_keywords(**options))
    check_value("timeout", timeout, is_valid=timeout > 0, expected="a positive number of seconds")
    renderer = RendererConfig(blender, timeout, 1 if executor.uses_cluster else _select_session_count(specs))
    store_path = create_store(out).path.resolve()
    with lock_store(store_path):
        label_jobs, render_jobs, finished_view_count = plan_jobs(open_store(store_path), specs)
        if finished_clip_count := len(specs) - len(render_jobs):
            logger.info("%d of %d clips are in %s already.", finished_clip_count, len(specs), out)
        start_time = time.monotonic()
        open_failures: dict[str, str] = {}
        remove_path(store_path / UPLOAD_DIRECTORY)  # left by a killed run
        try:
            if executor.uses_cluster:
                uploader = FileUploader(store_path) if scheduler else None
                render_jobs, open_failures = _prepare_cluster_jobs(render_jobs, renderer, uploader)
            is_total_known = all(job.extent for job in render_jobs)
            view_count = sum(job.view_count for job in render_jobs) if is_total_known else None
            jobs: list[ClipJob] = [*label_jobs, *render_jobs]
            with track_progress("Rendering", view_count, "views", finished_view_count) as advance:
                report = executor.run_jobs(jobs, store_path, renderer, create_event_handler("views", advance))
        finally:
            remove_path(store_path / UPLOAD_DIRECTORY)
        for name in report.failures:
            StagedClip(store_path / name).clean_up()
    report.failures |= open_failures
    report.raise_on_failure(len(specs))
    if jobs:
        logger.info("Finished in %.1f s.", time.monotonic() - start_time)
    return open_store(out)


def plan_jobs(store: Store, specs: Sequence[ClipSpec]) -> tuple[list[LabelJob], list[RenderJob], int]:
    """Return the jobs that complete `specs` in `store`, and the number of their views already rendered.

    Raise LongflowError if a clip of the same name was created with different settings.
    """
    label_jobs, render_jobs, finished_view_count = [], [], 0
    for spec in adopt_version1_clips(
        specs, lambda name: store[name].attributes.get("scene") if name in store else None
    ):
        spec = replace(spec, source=spec.source.resolve())
        staged_clip = StagedClip(store.path / spec.name)
        index_asset_paths(scene := spec.source.to_dict())
        settings = {**spec.get_requested_settings(), "scene": strip_asset_paths(scene)}
        if attributes := store.find_clip_attributes(spec.name):
            recorded = {**attributes.get("requested", {}), "scene": attributes.get("scene")}
            _check_clip_settings(staged_clip, recorded, settings)
            if spec.name in store:
                staged_clip.clean_up()
                if find_missing_pairs(store[spec.name], spec.gaps):
                    label_jobs.append(LabelJob.from_clip(store[spec.name], spec.gaps))
                continue
            # The clip is quarantined. Rendering it again also restores the gaps that were added later.
            stored_gaps = Clip(staged_clip.directory, attributes).gaps
            spec = replace(spec, gaps=tuple(sorted({*spec.gaps, *stored_gaps})))
        settings["gaps"] = list(spec.gaps)
        if spec.name in store.non_clip_names:
            reject_directory_symlinks(staged_clip.directory)
            staged_settings = staged_clip.read_settings()
            if staged_settings and is_outdated_scene(staged_settings.get("scene", {})) and not attributes:
                _check_clip_settings(staged_clip, {**staged_settings, "scene": settings["scene"]}, settings)
                logger.warning("%s was interrupted under another scene generator, so it restarts.", spec.name)
                remove_path(staged_clip.directory)
            elif staged_settings and (frame_count := len(staged_clip.list_finished_frames())):
                _check_clip_settings(staged_clip, staged_settings, settings)
                finished_view_count += frame_count * spec.eyes
            else:
                staged_clip.clean_up()
        render_jobs.append(RenderJob(spec, staged_clip, settings, spec.extent))
    return label_jobs, render_jobs, finished_view_count


def _check_clip_settings(clip: StagedClip, recorded: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    subject = f"Clip {clip.directory.name} in {clip.directory.parent}"
    remedy = "Choose another --out, or delete that clip's directory."
    recorded = {**recorded, "scene": strip_asset_paths(recorded.get("scene"))}  # longflow 0.1 stored paths
    check_resume_settings(recorded, current, subject=subject, remedy=remedy)


def _prepare_cluster_jobs(
    jobs: Sequence[RenderJob], renderer: RendererConfig, uploader: FileUploader | None
) -> tuple[list[RenderJob], dict[str, str]]:
    """Open scene files to find their extents and inputs, and upload the inputs.

    Return the prepared jobs, and the error messages of the scenes that failed to open, by clip name.
    """
    prepared_jobs, failures = [], {}
    with ExitStack() as stack:
        blender = None
        for job in jobs:
            info = None
            if isinstance(job.spec.source, FileSource):
                blender = blender or stack.enter_context(
                    BlenderProcess(renderer.executable, renderer.timeout)
                )
                scene_directory = blender.scratch_directory / "scene"
                try:
                    info = open_scene(blender, job.spec, scene_directory)
                except LongflowError as error:
                    failures[job.name] = str(error)
                    continue
                finally:
                    rmtree(scene_directory)
                job = replace(job, extent=ClipExtent(info["width"] * info["height"], info["frames"]))
            if uploader:
                job = replace(job, uploads=uploader.upload_files(list_input_files(job.spec, info)))
            prepared_jobs.append(job)
    return prepared_jobs, failures


def _select_session_count(specs: Sequence[ClipSpec]) -> int:
    """Return 2 for small procedural views, where Blender is mostly single-threaded, and 1 otherwise."""
    are_small = all(
        isinstance(spec.source, ProceduralSource)
        and spec.size
        and spec.size[0] * spec.size[1] <= MAX_SMALL_VIEW_PIXELS
        for spec in specs
    )
    return 2 if are_small else 1
