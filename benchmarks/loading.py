"""Time loading a random 1920x1088 crop from a store and from PNG and .flo files, and opening 5,000 clips.

    python benchmarks/loading.py DATA    # a store of 4K clips

Every file is in the page cache, which favors the uncompressed .flo files.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from timing import print_table, time_function
from torch.utils.data import DataLoader, Dataset, Subset

from longflow.dataset import open_store
from longflow.dataset.exchange.flow_files import write_flow
from longflow.dataset.torch_dataset import FlowPairs
from longflow.images import write_image
from longflow.runtime.thread_pool import CPU_COUNT

CROP_HEIGHT, CROP_WIDTH = 1088, 1920
PAIR_COUNT = 8
CLIP_COUNT = 5000
FLO_HEADER_BYTES = 12


def read_with_opencv(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def read_with_pillow(path):
    return np.array(Image.open(path))


class FileDataset(Dataset):
    """The baseline: the same samples without `match` and `distance`, which would be two more PNG files."""

    def __init__(self, directory, read_png):
        self.directory, self.read_png = directory, read_png

    def __len__(self):
        return PAIR_COUNT

    def __getitem__(self, index):
        arrays = {name: self.read_png(self.directory / f"{index}-{name}.png") for name in ("first", "second")}
        height, width, _ = arrays["first"].shape
        # With a memory map, only the crop is read.
        flow_path = self.directory / f"{index}.flo"
        arrays["flow"] = np.memmap(flow_path, "<f4", "r", FLO_HEADER_BYTES, (height, width, 2))
        top = int(torch.randint(height - CROP_HEIGHT + 1, ()))
        left = int(torch.randint(width - CROP_WIDTH + 1, ()))
        slices = np.s_[top : top + CROP_HEIGHT, left : left + CROP_WIDTH]
        crops = {name: array[slices].copy() for name, array in arrays.items()}
        valid = crops["flow"][..., 0] < 1e9
        crops["flow"].view(np.complex64)[..., 0][~valid] = 0
        tensors = {name: torch.from_numpy(crop).permute(2, 0, 1) for name, crop in crops.items()}
        return {**tensors, "valid": torch.from_numpy(valid)}


class InMemoryDataset(Dataset):
    """Repeats one preloaded sample, which isolates the DataLoader's overhead."""

    def __init__(self, sample):
        self.arrays = {name: np.asarray(value) for name, value in sample.items()}

    def __len__(self):
        return PAIR_COUNT

    def __getitem__(self, index):
        return {name: torch.from_numpy(array) for name, array in self.arrays.items()}


def write_baseline_files(pairs, pair_indices, directory):
    for file_index, pair_index in enumerate(pair_indices):
        clip, source, target = pairs.pair(pair_index)
        write_image(directory / f"{file_index}-first.png", clip.rgb(source))
        write_image(directory / f"{file_index}-second.png", clip.rgb(target))
        write_flow(directory / f"{file_index}.flo", clip.flow(source, target))


def assert_equal_samples(store_dataset, file_dataset):
    for index in range(PAIR_COUNT):
        torch.manual_seed(index)
        sample = store_dataset[index]
        torch.manual_seed(index)
        assert all(torch.equal(sample[name], value) for name, value in file_dataset[index].items())


def time_sample_ms(dataset, worker_count):
    """Return the milliseconds per sample, measured over whole epochs."""
    loader = DataLoader(
        dataset, batch_size=None, num_workers=worker_count, persistent_workers=worker_count > 0
    )
    torch.manual_seed(0)
    return 1000 * time_function(lambda: sum(1 for _ in loader)) / PAIR_COUNT


def run_on_one_core(function, *arguments):
    def set_affinity(cores):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), cores)

    original_cores = os.sched_getaffinity(0)
    set_affinity({min(original_cores)})
    result = function(*arguments)
    set_affinity(original_cores)
    return result


def benchmark_loading(store_location, directory):
    pairs = FlowPairs(store_location, crop=(CROP_HEIGHT, CROP_WIDTH))
    pair_indices = np.random.default_rng(0).choice(len(pairs), PAIR_COUNT, replace=False).tolist()
    write_baseline_files(pairs, pair_indices, directory)
    datasets = (
        Subset(pairs, pair_indices),
        FileDataset(directory, read_with_opencv),
        FileDataset(directory, read_with_pillow),
    )
    assert_equal_samples(*datasets[:2])
    times_ms = {
        "one core": [run_on_one_core(time_sample_ms, dataset, 0) for dataset in datasets],
        f"{CPU_COUNT} cores, no workers": [time_sample_ms(dataset, 0) for dataset in datasets],
        f"{CPU_COUNT} DataLoader workers": [time_sample_ms(dataset, CPU_COUNT) for dataset in datasets],
    }
    print_table(
        ["ms per sample", "store", "OpenCV and .flo", "Pillow and .flo", "speedup over the faster"],
        [[name, *row, f"{min(row[1:]) / row[0]:.1f}x"] for name, row in times_ms.items()],
    )
    transfer_ms = time_sample_ms(InMemoryDataset(pairs[0]), CPU_COUNT)
    print(f"Transfer of a loaded sample from the workers: {transfer_ms:.3g} ms")


def benchmark_opening(store_location, directory):
    """Time opening a large store. Opening reads only metadata, so only metadata is copied."""
    store = open_store(store_location)
    clips = list(store.values())
    directory.mkdir()
    shutil.copy(store.path / "zarr.json", directory)
    for index in range(CLIP_COUNT):
        (directory / f"clip-{index}").mkdir()
        shutil.copy(clips[index % len(clips)].path / "zarr.json", directory / f"clip-{index}")
    operations = {
        "open_store": lambda: open_store(directory),
        "and every clip's attributes": lambda: open_store(directory).split("train"),
        "FlowPairs, listing every pair": lambda: FlowPairs(directory),
    }
    rows = [[name, time_function(operation)] for name, operation in operations.items()]
    print_table([f"{CLIP_COUNT:,} clips", "seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a store of 4K clips")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark_loading(arguments.data, Path(temp_directory))
        print()
        benchmark_opening(arguments.data, Path(temp_directory) / "store")
