import json
import os
import pickle
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from longflow.app.cli import main as longflow
from longflow.dataset import View, Window, open_store
from longflow.dataset.backends import s3_client
from longflow.dataset.backends.locations import parse_location
from longflow.dataset.backends.s3 import S3Path
from longflow.dataset.torch_dataset import FlowPairs
from longflow.dataset.zarr_io import sharding
from longflow.errors import LongflowError
from longflow.flowtrain.cli import main as flowtrain
from longflow.vfi.cli import main as vfi
from support.cli import invoke_cli
from support.processes import assert_same_trees
from support.s3_server import ACCESS_KEY, BUCKET_NAME, PUBLIC_BUCKET_NAME, READ_ONLY_ACCESS_KEY, SECRET_KEY
from support.sampling import PlainSampler, draw_batch
from support.store import SINTEL_CLIP_NAME, read_tree, start_clip
from support.synthetic import make_sliding_store


@pytest.fixture(scope="module")
def s3_store(s3_server):
    url = f"s3://{BUCKET_NAME}/module/data"
    make_sliding_store(url, frames=3, gaps=(1,))
    return url


@pytest.fixture(scope="module")
def local_store(tmp_path_factory):
    """Return the path of a local store with the same contents and name as `s3_store`."""
    return make_sliding_store(tmp_path_factory.mktemp("local") / "data", frames=3, gaps=(1,)).path


@contextmanager
def use_access_key(access_key):
    """Give the block its own S3 client, with `access_key` or without credentials."""
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(s3_client, "_create_client", cache(s3_client._create_client.__wrapped__))
        if access_key:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", access_key)
        else:
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
            monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        yield


def test_public_bucket_opens_without_credentials(s3_store):
    url = f"s3://{PUBLIC_BUCKET_NAME}/data"
    expected = make_sliding_store(url, clip_count=1, frames=2, gaps=(1,))["sliding-0"].rgb(View(0, 1))
    with use_access_key(None):
        np.testing.assert_array_equal(open_store(url)["sliding-0"].rgb(View(0, 1)), expected)
        assert "1 clip verified" in invoke_cli(longflow, "verify", url).stdout
        invoke_cli(longflow, "info", s3_store, error="AWS_ACCESS_KEY_ID")


def test_s3_store_has_the_same_bytes_and_pickles_no_credentials(s3_store, local_store):
    assert read_tree(s3_store) == read_tree(local_store)
    assert ACCESS_KEY.encode() not in pickle.dumps(open_store(s3_store))


def test_info_view_and_export_match_the_local_store(s3_store, local_store, tmp_path):
    info_outputs = set()
    for name, location in {"s3": s3_store, "local": local_store}.items():
        info_outputs.add(invoke_cli(longflow, "info", location, "--json").stdout)
        invoke_cli(longflow, "view", location, "-o", tmp_path / f"{name}.html")
        invoke_cli(longflow, "export", location, "--format", "kitti", "--out", tmp_path / name)
    assert len(info_outputs) == 1
    assert (tmp_path / "s3.html").read_bytes() == (tmp_path / "local.html").read_bytes()
    assert_same_trees(tmp_path / "s3", tmp_path / "local")


@pytest.mark.parametrize(("start_method", "worker_count"), [("fork", 2), ("spawn", 1)])
def test_data_loader_workers_read_from_s3(s3_store, local_store, start_method, worker_count):
    s3_pairs, local_pairs = FlowPairs(s3_store), FlowPairs(local_store)
    s3_pairs[0]  # the parent uses its client before the fork
    loader = DataLoader(
        s3_pairs, batch_size=None, num_workers=worker_count, multiprocessing_context=start_method
    )
    torch.testing.assert_close(list(loader), [local_pairs[index] for index in range(len(local_pairs))])
    torch.testing.assert_close(s3_pairs[1], local_pairs[1])


def test_training_loader_threads_read_from_s3(s3_store, local_store):
    def make_sampler(location):
        clip = open_store(location)["sliding-0"]
        return PlainSampler(lambda rng: {"image": clip.rgb(View(0, rng.integers(clip.frames)))})

    torch.testing.assert_close(
        draw_batch(make_sampler(s3_store), 12), draw_batch(make_sampler(local_store), 12)
    )


def test_render_label_and_repair_on_s3_match_the_local_store(bucket, tmp_path):
    pytest.importorskip("bpy")
    options = ["--size", "64x48", "--frames", 3, "--gaps", 1, "--eyes", 1, "--quality", "draft"]
    for location in (bucket, tmp_path):
        assert invoke_cli(longflow, "render", "room", "--out", location, *options).stdout == f"{location}\n"
        assert "Added 2 pairs" in invoke_cli(longflow, "label", location, "--gaps", 2).stdout
    assert read_tree(bucket) == read_tree(tmp_path)

    (clip,) = open_store(bucket).values()
    (clip.path / "geometry/frame_1/c.0").unlink()
    invoke_cli(longflow, "verify", bucket, exit_code=1)
    render_arguments = ["render", "room", "--out", bucket, *options]
    invoke_cli(longflow, *render_arguments, "--baseline", 1, error="different settings")
    invoke_cli(longflow, *render_arguments)
    assert open_store(bucket).gaps == [1, 2]
    assert invoke_cli(longflow, "verify", bucket).stdout == "1 clip verified; no errors found.\n"


@pytest.mark.parametrize("program", [flowtrain, vfi], ids=["flowtrain", "vfi"])
def test_eval_metrics_match_the_local_store(s3_store, local_store, program):
    s3_result, local_result = (
        invoke_cli(program, "eval", location, "--json", "--limit", 1) for location in (s3_store, local_store)
    )
    assert json.loads(s3_result.stdout) == json.loads(local_result.stdout)


@pytest.mark.parametrize(
    ("program", "command"), [(flowtrain, ["stage", "--k", 0]), (vfi, ["finetune"])], ids=["flowtrain", "vfi"]
)
def test_training_reads_from_s3(s3_store, tmp_path, program, command):
    invoke_cli(program, *command, "--data", s3_store, "--run", tmp_path, "--preset", "smoke", "--steps", 2)
    assert list(tmp_path.rglob("*.safetensors"))


def test_window_read_fetches_only_its_chunks(bucket, monkeypatch):
    monkeypatch.setattr(sharding, "TILE_SIZE", 32)
    monkeypatch.setattr(sharding, "MAX_UNTILED_PIXELS", 0)
    image = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    start_clip(bucket, "a [1]*", image[None, None], split="").finish()
    clip, window = open_store(bucket)["a [1]*"], Window(40, 40, 16, 48)
    assert clip.open_view_array("rgb").grid.tile_counts == (8, 8)
    responses, read_bytes = [], S3Path.read_bytes

    def record_read(*arguments):
        responses.append(read_bytes(*arguments))
        return responses[-1]

    monkeypatch.setattr(S3Path, "read_bytes", record_read)
    np.testing.assert_array_equal(clip.rgb(View(0, 0), window), image[window.slices])
    assert len(responses) == 2 and sum(map(len, responses)) < image.nbytes / 20


def test_corrupt_imported_clip_is_quarantined_and_repaired(bucket, sintel):
    invoke_cli(longflow, "import", sintel, "--out", bucket)
    original_files, clip = read_tree(bucket), open_store(bucket)[SINTEL_CLIP_NAME]
    missing_shard = parse_location(bucket) / SINTEL_CLIP_NAME / "rgb/c.0.0.0.0.0"
    missing_shard.unlink()
    (clip.path / "forward_1/flow/c.0.0.0.0.0").write_bytes(b"")
    with pytest.raises(LongflowError, match="the file is missing"):
        clip.rgb(View(0, 0))
    with pytest.raises(LongflowError, match="checksum"):
        clip.flow(View(0, 0), View(0, 1))

    with use_access_key(READ_ONLY_ACCESS_KEY):
        output = invoke_cli(longflow, "verify", bucket, exit_code=1).output
    assert f"{missing_shard}: the file is missing" in output and "left unchanged" in output
    assert SINTEL_CLIP_NAME in open_store(bucket)

    invoke_cli(longflow, "verify", bucket, exit_code=1)
    assert SINTEL_CLIP_NAME not in open_store(bucket)
    invoke_cli(longflow, "import", sintel, "--out", bucket)
    assert read_tree(bucket) == original_files


@pytest.mark.parametrize("access_key", ["wrong-key", "wrong\nkey"])
def test_authentication_error_omits_the_credentials(s3_store, access_key):
    with use_access_key(access_key):
        output = invoke_cli(longflow, "info", s3_store, error="AWS_ACCESS_KEY_ID").output
    assert not any(text in output for text in ("wrong", SECRET_KEY, "Traceback"))


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{ACCESS_KEY}:{SECRET_KEY}@{BUCKET_NAME}/a",
        f"s3://{BUCKET_NAME}/a?key={SECRET_KEY}",
        f"ftp://a:{SECRET_KEY}@127.0.0.1",
    ],
)
def test_url_with_credentials_is_rejected_and_not_printed(s3_server, sintel, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for program, arguments, message in [
        (flowtrain, ["stage", "--data", url], "s3://"),
        (flowtrain, ["eval", url], "s3://"),
        (vfi, ["eval", url], "s3://"),
        (longflow, ["verify", url], "URL"),
        (longflow, ["import", sintel, "--out", url], "URL"),
        (longflow, ["import", url, "--out", "a"], "URL"),
    ]:
        output = invoke_cli(program, *arguments, exit_code=1).output
        assert message in output and "dummy" not in output


def test_missing_prefix_and_clip_prefix_are_not_stores(s3_store):
    invoke_cli(longflow, "info", f"{s3_store}s", error="Check the path")
    invoke_cli(longflow, "info", f"{s3_store}/sliding-0", error="one clip")


def test_missing_bucket_is_reported_and_not_created(s3_server, sintel):
    for _ in range(2):
        invoke_cli(longflow, "import", sintel, "--out", "s3://mistyped/data", error="no bucket s3://mistyped")
