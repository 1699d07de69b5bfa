"""One interface for scoring predictors, functions and directories of flow files."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.exchange.flow_files import FLOW_SUFFIXES, Flow, read_flow
from longflow.errors import LongflowError
from longflow.flowtrain.pair_sources import DatasetPair, Images
from longflow.flowtrain.prediction_directory import RECORD_FILENAME
from longflow.flowtrain.store_chaining import predict_chained_pairs
from longflow.images import to_rgb_uint8
from longflow.io.paths import StrPath
from longflow.io.resume import read_resume_record
from longflow.training_record import UNKNOWN_RECORD, get_training_record

if TYPE_CHECKING:
    from longflow.flowtrain.chained_predictor import ChainedPredictor

FlowFunction = Callable[[NDArray[Any], NDArray[Any]], Any]
"""Takes two (H, W, 3) uint8 RGB arrays, and returns flow in pixels as an array or a tensor.

The flow is (H, W, 2) or (2, H, W), and may have a leading batch axis of size 1.
"""
Scorable: TypeAlias = "FlowFunction | ChainedPredictor | StrPath"


@runtime_checkable
class _Predictor(Protocol):
    """The part of `FlowPredictor` that scoring uses. Importing the class itself would import PyTorch."""

    network: object

    def describe(self) -> dict[str, Any]: ...


class FunctionModel:
    """Scores a `FlowPredictor` or any other `FlowFunction`."""

    def __init__(self, function: FlowFunction) -> None:
        self._function, self._is_predictor = function, isinstance(function, _Predictor)
        self.description = {"function": getattr(function, "__name__", type(function).__name__)}
        self.training_record = UNKNOWN_RECORD
        if isinstance(function, _Predictor):
            self.description, self.training_record = (
                function.describe(),
                get_training_record(function.network),
            )

    def check_pairs(self, pairs: list[DatasetPair]) -> None:
        """Accept any pairs."""

    def get_origin(self, pair: DatasetPair) -> str:
        """Return the subject of an error message about the flow of `pair`."""
        return f"The flow predicted for {pair.name}"

    def predict_pair(self, pair: DatasetPair, images: Images) -> Flow:
        """Return the (H, W, 2) flow between `images`."""
        # A function gets copies, since the next model reads the same images.
        first, second = images if self._is_predictor else (to_rgb_uint8(image).copy() for image in images)
        result = self._function(first, second)
        if hasattr(result, "detach"):  # a tensor
            result = result.detach().float().cpu().numpy()
        size = first.shape[:2]
        shape = result.shape if isinstance(result, np.ndarray) else None
        if shape in ((*size, 2), (1, *size, 2)):
            return np.asarray(result.reshape(*size, 2), np.float32)
        if shape in ((2, *size), (1, 2, *size)):
            return np.ascontiguousarray(result.reshape(2, *size).transpose(1, 2, 0), np.float32)
        received = f"is a {type(result).__name__}" if shape is None else f"has shape {shape}"
        raise LongflowError(
            f"{self.get_origin(pair)} {received}; expected an array or tensor of shape {(*size, 2)} or "
            f"{(2, *size)}."
        )


class ChainedModel(FunctionModel):
    """Scores a `ChainedPredictor`. Pairs must be predicted in the order that `check_pairs` received."""

    def __init__(self, predictor: "ChainedPredictor") -> None:
        super().__init__(predictor.predictor)
        self._predictor, self.description = predictor, predictor.describe()
        self._flows: Iterator[Flow] = iter(())

    def check_pairs(self, pairs: list[DatasetPair]) -> None:
        """Raise LongflowError unless `pairs` are those of a store."""
        self._flows = predict_chained_pairs(self._predictor, pairs)

    def predict_pair(self, pair: DatasetPair, images: Images) -> Flow:
        """Return the (H, W, 2) flow of the next pair."""
        return next(self._flows)


class DirectoryModel:
    """Scores the flow files in `directory`, which are named by `DatasetPair.stem`."""

    def __init__(self, directory: StrPath) -> None:
        self._directory = Path(directory)
        if not self._directory.is_dir():
            raise LongflowError(f"Predictions directory {directory} is not a directory.")
        self.description = {"predictions": str(directory)}
        self.training_record = UNKNOWN_RECORD
        # `predict --overwrite` may leave the files of an earlier job in another format.
        recorded_suffix = read_resume_record(self._directory / RECORD_FILENAME).get("format")
        self._suffixes = (recorded_suffix,) if recorded_suffix in FLOW_SUFFIXES else FLOW_SUFFIXES

    def check_pairs(self, pairs: list[DatasetPair]) -> None:
        """Raise LongflowError if any of `pairs` has no file."""
        if missing_pairs := [pair for pair in pairs if not self._find_path(pair)]:
            raise LongflowError(
                f"{self._directory} has no prediction for {len(missing_pairs)} of {len(pairs)} pairs, such "
                f"as {missing_pairs[0].name}; expected {self._directory / missing_pairs[0].stem} with one of "
                f"the suffixes {', '.join(self._suffixes)}. Add the files, or select pairs with --split and "
                "--gap."
            )

    def get_origin(self, pair: DatasetPair) -> str:
        """Return the subject of an error message about the flow of `pair`."""
        return str(self._find_path(pair))

    def predict_pair(self, pair: DatasetPair, images: Images) -> Flow:
        """Read the (H, W, 2) flow of `pair`, which `check_pairs` has accepted."""
        flow, (height, width) = read_flow(self.get_origin(pair)), images[0].shape[:2]
        if flow.shape[:2] != (height, width):
            raise LongflowError(
                f"{self.get_origin(pair)} is {flow.shape[1]}x{flow.shape[0]}; expected {width}x{height}, the "
                f"size of the images of {pair.name}."
            )
        return flow

    def _find_path(self, pair: DatasetPair) -> Path | None:
        # RAFT and its descendants write Sintel's frame_0001 as frame0001.
        stems = dict.fromkeys([pair.stem, re.sub(r"/frame_(\d+)$", r"/frame\1", pair.stem)])
        candidates = (self._directory / f"{stem}{suffix}" for stem in stems for suffix in self._suffixes)
        paths = list(filter(Path.is_file, candidates))
        # A PNG file beside a flow file is its visualization.
        paths = [path for path in paths if path.suffix != ".png"] or paths
        if len(paths) > 1:
            raise LongflowError(
                f"{paths[0]} and {paths[1]} are both predictions for {pair.name}; remove one."
            )
        return paths[0] if paths else None


FlowModel = FunctionModel | DirectoryModel


def create_flow_model(model: Scorable) -> FlowModel:
    """Wrap a predictor, a function or the path of a directory of predictions."""
    if isinstance(model, _Predictor) and hasattr(model, "predict_pairs"):
        return ChainedModel(cast("ChainedPredictor", model))
    return FunctionModel(cast(FlowFunction, model)) if callable(model) else DirectoryModel(model)
