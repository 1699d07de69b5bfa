"""Every valid Zarr v3 form of a store has the same contents and verifies; a lost file stays an error."""

import errno
import json
import multiprocessing
import shutil

import numpy as np
import pytest
import xarray
import zarr
from zarr.codecs import BytesCodec, GzipCodec, ShardingCodec, TransposeCodec

from longflow.dataset import Labels, View, Window, open_store
from longflow.dataset.backends.local import LocalBackend
from longflow.dataset.inspection.verify import verify_store
from longflow.dataset.labelling.pairs import label_store
from longflow.dataset.store import reader
from longflow.dataset.zarr_io import sharding
from longflow.errors import LongflowError
from support.store import read_tree, start_clip

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def iter_arrays(path):
    return (node for _, node in zarr.open_group(path).members(max_depth=None) if isinstance(node, zarr.Array))


def add_attributes_and_consolidate(path):
    root = zarr.open_group(path)
    for node in [root, *(node for _, node in root.members(max_depth=None))]:
        node.attrs["note"] = {"reviewed": True}
    root.create_group("notes").create_array("ratings", data=np.arange(3))
    for group_path in [*(path / name for name in root), path]:
        zarr.consolidate_metadata(group_path)


def rewrite_in_place(path):
    """Omit the chunks and shards that have only the fill value."""
    for array in iter_arrays(path):
        array[...] = array[...]


def copy_through_xarray(path, drop_encoding=False):
    source_path = path.rename(path.with_name("source"))
    tree = xarray.open_datatree(source_path, engine="zarr", consolidated=False)
    (tree.map_over_datasets(xarray.Dataset.drop_encoding) if drop_encoding else tree).to_zarr(path)


def copy_through_xarray_with_default_codecs(path):
    copy_through_xarray(path, drop_encoding=True)


def reencode_randomly(path):
    rng = np.random.default_rng(0)
    for array in list(iter_arrays(path)):
        chunks = tuple(-(-size // int(rng.integers(1, 3))) for size in array.shape)
        options = [
            {"chunks": chunks, "compressors": GzipCodec(level=1), "chunk_key_encoding": {"name": "v2"}},
            {"chunks": chunks, "compressors": None, "serializer": BytesCodec(endian="big")},
            {"chunks": chunks, "filters": [TransposeCodec(order=range(array.ndim)[::-1])]},
            {
                "chunks": tuple(2 * size for size in chunks),
                "serializer": ShardingCodec(chunk_shape=chunks, index_location="start"),
                "compressors": None,
            },
        ][rng.integers(4)]
        fill_value = [array.fill_value, None][rng.integers(2)]
        zarr.create_array(
            path / array.path, data=array[...], fill_value=fill_value, overwrite=True, **options
        )


TRANSFORMS = [
    add_attributes_and_consolidate,
    rewrite_in_place,
    copy_through_xarray,
    copy_through_xarray_with_default_codecs,
    reencode_randomly,
]


@pytest.fixture(params=["checksums", "first release"])
def sparse_path(request, tmp_path, monkeypatch):
    """Return a store without occlusion maps, whose status, match and distance have only the fill value."""
    monkeypatch.setattr(sharding, "TILE_SIZE", 4)
    monkeypatch.setattr(sharding, "MAX_UNTILED_PIXELS", 0)
    rng = np.random.default_rng(0)
    images, flow = rng.integers(1, 256, (1, 2, 7, 8, 3), np.uint8), rng.random((7, 8, 2), np.float32)
    images[..., :4, :4, :], flow[4:] = 0, -np.float32("nan")
    writer = start_clip(tmp_path / "data", "clip", images)
    writer.write_labels(View(0, 0), View(0, 1), Labels.from_status(flow, np.zeros((7, 8), np.uint8)))
    metadata_path = writer.finish().path / "zarr.json"
    if request.param == "first release":
        metadata = json.loads(metadata_path.read_text())
        del metadata["attributes"]["checksums"]
        metadata_path.write_text(json.dumps(metadata))
    return tmp_path / "data"


@pytest.fixture
def released_path(released_store_path, tmp_path):
    """Return a store with one rendered clip, written by the first release."""
    return shutil.copytree(
        released_store_path, tmp_path / "store", ignore=shutil.ignore_patterns("clutter-0-*")
    )


def read_contents(path):
    (clip,) = open_store(path).values()
    return [
        clip.read_view(name, view, window)
        for name, views in clip.list_view_arrays().items()
        for view, window in ((views[0], None), (views[-1], Window(2, 3, 4, 4)))
    ]


def assert_transform_preserves_the_store(path, transform):
    expected = read_contents(path)
    transform(path)
    for image, expected_image in zip(read_contents(path), expected, strict=True):
        np.testing.assert_array_equal(image, expected_image, strict=True)
    report = verify_store(path)
    assert not report.errors and len(report.valid_clips) == 1


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_store_has_the_same_contents_and_verifies(sparse_path, transform):
    assert_transform_preserves_the_store(sparse_path, transform)
    if transform is rewrite_in_place:
        assert not list(sparse_path.glob("clip/forward_1/status/c*"))


def test_released_store_is_labelled_after_a_copy_through_xarray(released_path):
    (clip,) = open_store(released_path).values()
    group = zarr.open_group(clip.path)
    group.attrs["labelled"] = {
        name: frames for name, frames in group.attrs["labelled"].items() if "1" in name
    }
    del group["forward_2"], group["backward_2"]
    assert_transform_preserves_the_store(released_path, copy_through_xarray_with_default_codecs)
    assert label_store(open_store(released_path), [2]) == 2
    assert "forward_2" in list(zarr.open_group(released_path)[clip.name])
    assert not verify_store(released_path).errors


@pytest.mark.parametrize(
    "array_name", ["rgb", "depth", "forward_1/flow", "forward_1/status", "forward_1/match"]
)
def test_lost_shard_of_a_released_store_is_not_taken_for_the_fill_value(released_path, array_name):
    (clip,) = open_store(released_path).values()
    next((clip.path / array_name).glob("c.*")).unlink()
    with pytest.raises(LongflowError, match=f"{array_name}/c.*: the file is missing"):
        clip.read_view(array_name, View(0, 0))


def test_wrong_depth_of_a_released_store_is_detected(released_path, released_store_path):
    other_depth = zarr.load(released_store_path / "clutter-0-0000/depth")
    zarr.open_array(released_path / "clutter-1-0000/depth", mode="r+")[...] = other_depth[:1]
    assert "depth disagrees with the geometry" in verify_store(released_path).errors["clutter-1-0000"][0]


@pytest.mark.parametrize("sparse_path", ["checksums"], indirect=True)
@pytest.mark.parametrize("transform", [copy_through_xarray, copy_through_xarray_with_default_codecs])
def test_lost_or_truncated_chunk_of_a_transformed_store_is_an_error(sparse_path, transform):
    transform(sparse_path)
    chunk_path = sparse_path / "clip/rgb/c/0/0/0/0/0"
    for content in (chunk_path.read_bytes()[:-5], b"", None):
        chunk_path.unlink() if content is None else chunk_path.write_bytes(content)
        with pytest.raises(LongflowError, match=r"Cannot read .*rgb"):
            open_store(sparse_path)["clip"].rgb(View(0, 0), Window(0, 0, 7, 8))


@pytest.mark.parametrize("sparse_path", ["checksums"], indirect=True)
def test_zarr_python_reads_after_a_fork_and_passes_on_io_errors(sparse_path, monkeypatch):
    copy_through_xarray_with_default_codecs(sparse_path)
    clip, read_ranges = open_store(sparse_path)["clip"], LocalBackend.read_ranges
    expected = clip.rgb(View(0, 1))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(clip.rgb, [View(0, 1)]).get(60), expected)

    def fail_on_chunks(backend, path, ranges):
        if path.name != "zarr.json":
            raise OSError(errno.ESTALE, "Stale file handle")
        return read_ranges(backend, path, ranges)

    original_files = read_tree(sparse_path)
    monkeypatch.setattr(LocalBackend, "read_ranges", fail_on_chunks)
    with pytest.raises(OSError, match="Stale"):
        verify_store(sparse_path)
    assert read_tree(sparse_path) == original_files


def test_size_limit_of_the_store_metadata_allows_for_consolidation(imported_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_METADATA_BYTES", 1000)
    zarr.consolidate_metadata(imported_path)
    assert len(open_store(imported_path)) == 4
    with (imported_path / "zarr.json").open("ab") as file:
        file.truncate(2**26)
    with pytest.raises(LongflowError, match="expected at most"):
        open_store(imported_path)
