import numpy as np
import pytest

from longflow.dataset.exchange.flow_files import read_flow, write_flow
from longflow.flowtrain.evaluation import evaluate
from longflow.flowtrain.predictor import FlowPredictor
from longflow.images import write_image
from support.flow import invoke_flowtrain, make_frames

FRAMES = list(make_frames(3, 20, 24))


@pytest.fixture
def invoke(flow_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: invoke_flowtrain(*arguments, "--weights", flow_weights, **options)


@pytest.fixture(scope="module")
def predictor(flow_weights):
    return FlowPredictor.load(flow_weights)


def list_outputs(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*.*"))


def test_store_predictions_resume_and_score_like_the_weights(invoke, predictor, sliding_store, tmp_path):
    arguments = "predict", sliding_store.path, "-o", "out", "--gap", 5
    invoke(*arguments)
    deleted_path, kept_path, *_ = (tmp_path / "out").rglob("*.flo")
    deleted_path.unlink()
    inode = kept_path.stat().st_ino
    invoke(*arguments)
    assert kept_path.stat().st_ino == inode
    reports = [evaluate(model, sliding_store.path, gaps=[5]) for model in ("out", predictor)]
    assert reports[0]["overall"] == reports[1]["overall"]
    invoke(*arguments, "--split", "train", error="different settings")
    invoke(*arguments, "--backward", error="is a dataset")
    invoke("predict", sliding_store.path, "-o", sliding_store.path / "out", error="inside the store")


def test_manifest_predictions_have_unique_names_and_never_replace_inputs(invoke, predictor, tmp_path):
    for index, frame in enumerate(FRAMES):
        write_image(f"{index}.png", frame)
    write_flow("truth/0#1.flo", np.zeros((20, 24, 2)))
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/link.flo").symlink_to(tmp_path / "truth/0#1.flo")
    (tmp_path / "lists/pairs.csv").write_text(
        "first,second,flow\n../0.png,../1.png,link.flo\n../0.png,../2.png,link.flo"
    )
    invoke("predict", "lists", "-o", "out")
    assert list_outputs(tmp_path / "out") == ["0#1.flo", "0#2.flo"]
    assert evaluate("out", "lists")["pairs"] == evaluate(predictor, "lists")["pairs"]
    invoke("predict", "lists", "-o", "truth", "--overwrite", error="is one of the inputs")
    assert not read_flow("truth/0#1.flo").any()


@pytest.mark.parametrize(
    ("image_names", "expected_names"),
    [
        (
            [f"test/{subset}/cave/frame_000{index}.png" for subset in ("clean", "final") for index in (1, 2)],
            ["clean/cave/frame_0001.flo", "final/cave/frame_0001.flo"],
        ),
        (
            [f"testing/image_2/00000{scene}_{index}.png" for scene in (0, 1) for index in (10, 11)],
            ["flow/000000_10.png", "flow/000001_10.png"],
        ),
        ([f"testing/colored_0/000000_{index}.png" for index in (10, 11)], ["000000_10.png"]),
        (
            [f"test/0003/frame_right/frame_right_000{index}.png" for index in (2, 1)],
            ["0003/flow_BW_right/flow_BW_right_0002.flo5", "0003/flow_FW_right/flow_FW_right_0001.flo5"],
        ),
    ],
)
def test_submission_has_the_names_of_the_benchmark(invoke, predictor, tmp_path, image_names, expected_names):
    for index, name in enumerate(image_names):
        write_image(f"data/{name}", FRAMES[index % 2])
    assert "test pairs;" in invoke("submit", "data", "-o", "out").stderr  # the split is incomplete
    assert list_outputs(tmp_path / "out") == expected_names
    np.testing.assert_allclose(read_flow(f"out/{expected_names[0]}"), predictor(*FRAMES[:2]), atol=1 / 128)
    invoke("submit", "out", "-o", "other", error="has no test split")


def test_kitti_test_images_are_paired_within_each_scene(invoke, tmp_path):
    for name in ("000000_10", "000000_11", "000001_10", "000001_11"):
        write_image(f"testing/image_2/{name}.png", FRAMES[0])
    invoke("predict", "testing/image_2", "-o", "out")
    assert list_outputs(tmp_path / "out") == ["test/000000_10.flo", "test/000001_10.flo"]
    (tmp_path / "testing/image_2/000001_11.png").unlink()
    invoke("submit", ".", "-o", "other", error="000001_11.png is missing")
