"""Estimation of the time and disk space that a render needs."""

from datetime import timedelta
from typing import Any

from longflow.dataset.backends.locations import StrLocation, get_backend, list_directory, parse_location
from longflow.dataset.generation.scene_loader import open_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, Scenes, resolve_clip_specs
from longflow.dataset.zarr_io.metadata import METADATA_FILE
from longflow.io.paths import StrPath
from longflow.render.blender import BlenderProcess
from longflow.runtime.thread_pool import CPU_COUNT
from longflow.scenes.clip_spec import ClipExtent, ClipSpec

# Means over the procedural families, on two EPYC cores. docs/results.md gives their error.
CPU_SECONDS_PER_CLIP = 0.5
CPU_SECONDS_PER_MEGAPIXEL = {"draft": 3.0, "standard": 32.0, "reference": 240.0}
CPU_SECONDS_PER_LABELLED_MEGAPIXEL = 0.15
BYTES_PER_CLIP = 1e6
BYTES_PER_PIXEL = 4.5
BYTES_PER_LABELLED_PIXEL = 2.2


def estimate_cost(scenes: Scenes, out: StrLocation, *, blender: StrPath | None = None, **options: Any) -> str:
    """Return the report of `longflow render --dry-run`. Scene files are opened for their size and length."""
    specs = resolve_clip_specs(scenes, RenderOptions.from_keywords(**options))
    store_path = parse_location(out)
    existing_names = {entry.name for entry in list_directory(store_path)}
    missing_specs = [
        spec
        for spec in specs
        if not (spec.name in existing_names and (store_path / spec.name / METADATA_FILE).is_file())
    ]
    total_views = total_pairs = 0
    cpu_seconds, total_bytes = len(missing_specs) * CPU_SECONDS_PER_CLIP, len(missing_specs) * BYTES_PER_CLIP
    for spec in missing_specs:
        pixels_per_view, frame_count = spec.extent or _probe_extent(spec, blender)
        view_count = spec.eyes * frame_count
        temporal_pair_count = spec.eyes * sum(2 * max(frame_count - gap, 0) for gap in spec.gaps)
        pair_count = temporal_pair_count + (spec.eyes - 1) * view_count
        view_count *= len(spec.passes)
        cpu_seconds += (pixels_per_view / 1e6) * (
            view_count * CPU_SECONDS_PER_MEGAPIXEL[spec.quality]
            + pair_count * CPU_SECONDS_PER_LABELLED_MEGAPIXEL
        )
        total_bytes += pixels_per_view * (
            view_count * BYTES_PER_PIXEL + pair_count * BYTES_PER_LABELLED_PIXEL
        )
        total_views, total_pairs = total_views + view_count, total_pairs + pair_count
    test_clip_count = sum(spec.split == "test" for spec in missing_specs)
    free_bytes = get_backend(store_path).get_free_bytes(store_path)
    free_space = "" if free_bytes is None else f", of {free_bytes / 1e9:,.0f} GB free"
    duration = timedelta(seconds=round(cpu_seconds / CPU_COUNT))
    return (
        f"To render: {len(missing_specs):,} of {len(specs):,} clips ({test_clip_count:,} in the test split),"
        f" {total_views:,} images, {total_pairs:,} labelled pairs.\n"
        f"Time: about {duration} on {CPU_COUNT} cores, without a GPU.\n"
        f"Disk: about {total_bytes / 1e9:,.2f} GB{free_space}."
    )


def _probe_extent(spec: ClipSpec, executable: StrPath | None) -> ClipExtent:
    with BlenderProcess(executable) as blender:
        info = open_scene(blender, spec, blender.scratch_directory / "scene")
    return ClipExtent(info["width"] * info["height"], info["frames"])
