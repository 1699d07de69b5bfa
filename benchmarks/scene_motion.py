"""Measure the label status fractions and flow magnitudes of a default run at gap 5.

    python benchmarks/scene_motion.py DATA [--clips 24 --seed 0 --width 384 --quality draft]

The scenes are those of `longflow render --clips N`; only the size, the quality and the eye count differ.
"""

import argparse

import numpy as np
from timing import print_table

from longflow.dataset import Status
from longflow.dataset.generate import render
from longflow.scenes import FAMILIES

GAP, WIDTH_4K = 5, 3840
LARGE_FLOW_PIXELS = 400  # at 4K
# Header: the keys of the numerator and the denominator in `count_pixels`.
COLUMNS = {
    "Matched": ("matched", "total"),
    f"Over {LARGE_FLOW_PIXELS} px, of matched": ("large_flow", "matched"),
    "Under 1 px per frame, of matched": ("small_flow", "matched"),
    "Occluded": ("occluded", "total"),
    "Out of frame": ("out_of_frame", "total"),
    "Colour mismatch": ("colour_mismatch", "total"),
    "Unknown": ("unknown", "total"),
}


def count_pixels(clip):
    """Count the pixels of each label status and flow magnitude class over the clip's pairs at `GAP`."""
    pair_labels = [clip.labels(*pair) for pair in clip.pairs(GAP)]
    statuses = np.array([labels.status for labels in pair_labels])
    magnitudes = np.concatenate([np.hypot(*labels.flow[labels.match].T) for labels in pair_labels])
    magnitudes_4k = magnitudes * WIDTH_4K / clip.width
    return {
        **{status.name.lower(): np.sum(statuses == status) for status in Status},
        "total": statuses.size,
        "large_flow": np.sum(magnitudes_4k > LARGE_FLOW_PIXELS),
        "small_flow": np.sum(magnitudes_4k < GAP),
    }


def format_fractions(clip_counts):
    """Return the percentage for each of `COLUMNS`, pooled over `clip_counts`."""
    totals = {key: sum(counts[key] for counts in clip_counts) for key in clip_counts[0]}
    return [f"{totals[numerator] / totals[denominator]:.1%}" for numerator, denominator in COLUMNS.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="output store; existing clips are reused")
    parser.add_argument("--clips", type=int, default=24, help="number of clips")
    parser.add_argument("--seed", type=int, default=0, help="seed of the run")
    parser.add_argument(
        "--width", type=int, default=384, help="image width in pixels; the aspect ratio is 16:9"
    )
    parser.add_argument("--quality", default="draft", help="draft, standard or reference")
    options = vars(parser.parse_args())
    width = options.pop("width")
    store = render(out=options.pop("data"), size=(width, width * 9 // 16), eyes=1, gaps=(GAP,), **options)
    family_counts = {family: [] for family in FAMILIES}
    for clip in store.values():
        family_counts[clip.attributes["scene"]["family"]].append(count_pixels(clip))
    family_counts["all"] = [counts for clip_counts in family_counts.values() for counts in clip_counts]
    rows = [
        [family, len(clip_counts), *format_fractions(clip_counts)]
        for family, clip_counts in family_counts.items()
        if clip_counts
    ]
    print_table(["Family", "Clips", *COLUMNS], rows)


if __name__ == "__main__":
    main()
