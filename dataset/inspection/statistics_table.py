"""Store statistics as terminal text."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from longflow.reporting.text_table import format_table

MAX_LISTED_CLIPS = 20
HISTOGRAM_WIDTH = 40  # characters


def format_statistics(statistics: Mapping[str, Any]) -> str:
    """Format the result of `compute_store_statistics` as tables and histograms."""
    clips, gaps = statistics["clips"], statistics["gaps"]
    if not clips:
        return "The store has no finished clip."
    clip_rows = map(_format_clip_row, clips[:MAX_LISTED_CLIPS])
    lines = [
        f"clips   {len(clips):,}: {_format_counts(statistics['splits'])}",
        f"sizes   {_format_counts(statistics['sizes'])}",
        f"images  {statistics['images']:,}",
        f"disk    {decimal(statistics['bytes'])}",
        "",
        format_table(["clip", "split", "size", "eyes", "frames", "gaps"], clip_rows),
    ]
    if len(clips) > MAX_LISTED_CLIPS:
        lines.append(f"and {len(clips) - MAX_LISTED_CLIPS:,} more; --json lists all")
    if gaps:
        status_names = [name.replace("_", " ") for name in next(iter(gaps.values()))["status"]]
        gap_rows = map(_format_gap_row, gaps, gaps.values())
        lines += ["", format_table(["gap", "pairs", *status_names, "far", "has flow"], gap_rows)]
        lines.append("far: the fraction of matched pixels that move more than 400 px at a width of 3840")
    for gap, gap_statistics in gaps.items():
        lines += ["", f"Motion at gap {gap}"]
        for bin_name, fraction in gap_statistics["motion"].items():
            lines.append(
                f"{bin_name:>9} px {fraction:6.1%} {'#' * round(fraction * HISTOGRAM_WIDTH)}".rstrip()
            )
    if not all(gap_statistics["exact"] for gap_statistics in gaps.values()):
        lines += ["", "Fractions are estimated from a sample; --exact counts every pixel."]
    return "\n".join(lines)


def _format_gap_row(gap: int, statistics: Mapping[str, Any]) -> list[object]:
    fractions = (
        *statistics["status"].values(),
        statistics["matched_beyond_400_at_4k"],
        statistics["known_flow"],
    )
    return [gap, f"{statistics['pairs']:,}", *(f"{fraction:.1%}" for fraction in fractions)]


def _format_clip_row(clip: Mapping[str, Any]) -> list[object]:
    name = clip["name"] if clip["name"].isprintable() else ascii(clip["name"])  # escapes terminal controls
    size, gaps = f"{clip['width']}x{clip['height']}", ",".join(map(str, clip["gaps"]))
    return [name, clip["split"], size, clip["eyes"], clip["frames"], gaps]


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
