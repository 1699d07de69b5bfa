"""Synthetic images and stores, and access to optional real data."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from longflow.dataset import Labels, Status, View, open_store
from longflow.dataset.store.clip_list import update_clip_list
from longflow.dataset.store.writer import ClipWriter, create_store

ROOT = Path(__file__).parents[2]


def require_real_data(name):
    """Return the path of third-party data beside the checkout, or skip the test if it is missing."""
    path = ROOT.parent / "shared" / "real" / name
    if not path.exists():
        pytest.skip(f"{path} is missing")
    return path


def make_texture(rng, height, width):
    """Return (height, width, 3) uint8 noise with detail at three scales."""
    octaves = [
        cv2.resize(rng.random((height // period + 2, width // period + 2, 3)), (width, height))
        for period in (3, 8, 24)
    ]
    return np.clip((np.mean(octaves, axis=0) - 0.5) * 600 + 128, 0, 255).astype(np.uint8)


def make_sliding_store(
    path, clip_count=2, test_clip_count=1, size=(96, 64), frames=7, gaps=(1, 2, 3, 4, 5), speed=3, eyes=1
):
    """Write and open a store, without Blender, in which a square translates over a translating background.

    `size` is (width, height). Velocities are integers of at most `speed` pixels per frame along each axis.
    The last `test_clip_count` clips form the test split. Both eyes have the same images.
    """
    store = create_store(path)
    width, height = size
    for index in range(clip_count):
        split = "test" if index >= clip_count - test_clip_count else "train"
        writer = ClipWriter.create(
            store, f"sliding-{index}", eyes=eyes, frames=frames, width=width, height=height, split=split
        )
        _write_sliding_clip(writer, np.random.default_rng(index), size, frames, gaps, speed, eyes)
        writer.finish()
    update_clip_list(open_store(path))
    return open_store(path)


def _write_sliding_clip(writer, rng, size, frames, gaps, speed, eyes):
    width, height = size
    margin = speed * frames
    background, foreground = (make_texture(rng, height + 2 * margin, width + 2 * margin) for _ in range(2))
    background_velocity, foreground_velocity = rng.integers(-speed, speed + 1, (2, 2))
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))

    def is_on_square(points, frame):
        center = np.array(size) // 2 + foreground_velocity * (frame - frames // 2)
        return (np.abs(points - center) < min(size) // 4).all(axis=-1)

    def crop_layer(layer, velocity, frame):
        left, top = margin - velocity * frame
        return layer[top : top + height, left : left + width]

    for view in (View(eye, frame) for eye in range(eyes) for frame in range(frames)):
        square_mask = is_on_square(pixels, view.frame)
        image = np.where(
            square_mask[..., None],
            crop_layer(foreground, foreground_velocity, view.frame),
            crop_layer(background, background_velocity, view.frame),
        )
        writer.write_view("rgb", view, image)
        writer.write_view("depth", view, np.where(square_mask, 2, 5).astype(np.float32))
        velocity = np.where(square_mask[..., None], foreground_velocity, background_velocity)
        targets = [View(view.eye, view.frame + sign * gap) for gap in gaps for sign in (1, -1)]
        for target in targets + [View(1 - view.eye, view.frame)] * (eyes - 1):
            if 0 <= target.frame < frames:
                flow = velocity * (target.frame - view.frame)
                status = np.full((height, width), Status.MATCHED, np.uint8)
                status[~square_mask & is_on_square(pixels + flow, target.frame)] = Status.OCCLUDED
                status[((pixels + flow < 0) | (pixels + flow >= size)).any(axis=-1)] = Status.OUT_OF_FRAME
                writer.write_labels(view, target, Labels.from_status(flow.astype(np.float32), status))
