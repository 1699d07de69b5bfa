"""Helpers that write small stores and compare their files."""

from longflow.dataset import View
from longflow.dataset.backends.locations import list_file_sizes, parse_location
from longflow.dataset.store.writer import ClipWriter, create_store

SINTEL_CLIP_NAME = "sintel-clean-sliding-0_left_gap1_from0"  # one clip of the `sintel` fixture


def read_tree(location):
    """Return the bytes of every file below a local or S3 directory, by relative path."""
    directory = parse_location(location)
    return {name: (directory / name).read_bytes() for name in list_file_sizes(directory)}


def start_clip(store_location, name, images, split="train"):
    """Write (eye, frame, H, W, 3) uint8 `images` to a new clip, and return its unfinished writer."""
    eyes, frames, height, width, _ = images.shape
    writer = ClipWriter.create(
        create_store(store_location), name, eyes=eyes, frames=frames, width=width, height=height, split=split
    )
    for frame in range(frames):
        for eye in range(eyes):
            writer.write_view("rgb", View(eye, frame), images[eye, frame])
    return writer
