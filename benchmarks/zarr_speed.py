"""Compare longflow's shard code with zarr-python on the same clip, in CPU time.

    python benchmarks/zarr_speed.py DATA    # a local store; its first clip is used

The calls alternate, so other load affects both alike. Every file is in the page cache.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import zarr
from timing import print_table

from longflow.dataset import View, Window, open_store
from longflow.dataset.store.clip import open_clip
from longflow.dataset.zarr_io.array_specs import get_array_spec
from longflow.dataset.zarr_io.arrays import read_array
from longflow.dataset.zarr_io.sharding import ShardedArrayWriter, write_sharded_metadata

REPEAT_COUNT = 9


def compare_calls(name, *functions):
    """Return a table row with the median CPU milliseconds of longflow's and zarr-python's function."""
    durations = [[], []]
    for _ in range(REPEAT_COUNT):
        for function, samples in zip(functions, durations, strict=True):
            start = time.process_time()
            function()
            samples.append(1000 * (time.process_time() - start))
    own_time, zarr_time = map(statistics.median, durations)
    return name, own_time, zarr_time, zarr_time / own_time


def write_shards(directory, grid, images):
    """Write (eye, frame, H, W, ...) `images` with longflow's writer."""
    writer = ShardedArrayWriter(directory, get_array_spec(directory.name), grid)
    for eye, frames in enumerate(images):
        for frame, image in enumerate(frames):
            writer.write_view(View(eye, frame), image)
    writer.close()


def iter_rows(clip, scratch_directory):
    """Yield one row per operation."""
    yield compare_calls(
        "open a clip", partial(open_clip, clip.path), partial(zarr.open_group, clip.path, mode="r")
    )
    view, crop = View(0, 0), Window(clip.height // 4, clip.width // 4, clip.height // 2, clip.width // 2)
    for name in ("rgb", f"forward_{clip.gaps[0]}/flow", f"forward_{clip.gaps[0]}/distance"):
        array, read_view = zarr.open_array(clip.path / name, mode="r"), partial(clip.read_view, name, view)
        yield compare_calls(f"read {name}", read_view, partial(array.__getitem__, (*view,)))
        yield compare_calls(
            f"crop {name}", partial(read_view, crop), partial(array.__getitem__, (*view, *crop.slices))
        )
        images, directory = array[...], scratch_directory / name
        write_sharded_metadata(directory, clip.grid)
        yield compare_calls(
            f"write {name}",
            partial(write_shards, directory, clip.grid, images),
            partial(zarr.open_array(directory, mode="r+").__setitem__, ..., images),
        )
    for name in clip.list_whole_arrays()[::3][:2]:
        path = clip.path / name
        yield compare_calls(f"open and read {name}", partial(read_array, path), partial(zarr.load, path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    clip = next(iter(open_store(parser.parse_args().data).values()))
    with tempfile.TemporaryDirectory() as directory:
        rows = list(iter_rows(clip, Path(directory)))
    print_table([repr(clip), "longflow, ms", "zarr-python, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
