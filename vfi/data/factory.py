"""Detection of a dataset's format, and construction of its training and test splits."""

from collections.abc import Sequence

from longflow.dataset import open_store
from longflow.dataset.backends.locations import StrLocation, require_local_path
from longflow.dataset.store.reader import is_store_location
from longflow.errors import LongflowError
from longflow.vfi.data.csv_dataset import load_csv_clips
from longflow.vfi.data.triplets import AnyClip, TripletDataset
from longflow.vfi.data.vimeo import load_vimeo_splits


def open_triplets(
    data: StrLocation, spans: Sequence[int], for_training: bool = True, *, is_legacy_run: bool = False
) -> tuple[TripletDataset, TripletDataset]:
    """Open the training and test splits of `data`, of which at least one is non-empty.

    `spans` are the frame distances between the inputs. Videos are cached for random access only if
    `for_training`; otherwise read their triplets in order. `is_legacy_run` splits videos as the first release
    did, to resume its runs.
    """
    min_span = min(spans)
    splits: Sequence[Sequence[AnyClip]] | None
    error_suffix = f". Choose another span, or use clips of at least {min_span + 1} frames."
    if is_store_location(data):
        store = open_store(data)
        splits = store.split("train"), store.split("test")
        error_suffix = (
            " with flow to both from an intermediate frame. Choose another span, or render "
            f"{min_span + 1} frames per clip with gaps 1 to {min_span - 1}."
        )
    elif not (path := require_local_path(data, "The dataset")).exists():
        raise LongflowError(
            f"{data} does not exist; expected a video, a directory of videos or frames, or a store from "
            "`longflow render`."
        )
    elif path.suffix.lower() == ".csv":
        splits = [], load_csv_clips(path)
    elif (splits := load_vimeo_splits(path)) is None:
        from longflow.vfi.data.video_dataset import load_video_splits  # PyAV is slow to import

        splits = load_video_splits(path, spans, for_training, is_legacy_run)
        error_suffix = (
            " within a shot, evenly timed and without repeated frames. Choose another span, or add videos."
        )
    train_dataset, test_dataset = (TripletDataset(clips, spans) for clips in splits)
    if not (train_dataset or test_dataset):
        raise LongflowError(f"{data} has no frames {' or '.join(map(str, spans))} apart{error_suffix}")
    return train_dataset, test_dataset
