"""Options, parameter types and the group class shared by the three commands.

Command modules import heavy libraries inside functions, so that `--help` starts quickly.
"""

import atexit
import gc
import logging
import re
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import click

from longflow import __version__
from longflow.errors import LongflowError, is_out_of_space

STORE_LOCATION = click.Path(readable=False)  # stays a string: `Path` would collapse the slashes of s3://
PATH = click.Path(path_type=Path)

device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
preset_option = click.option(
    "--preset",
    type=click.Choice(["paper", "packaged", "cpu", "smoke"]),
    help="paper takes days on a GPU, cpu hours on two cores, smoke seconds; packaged trained the packaged "
    "weights.  [default: paper on a GPU, otherwise cpu]",
)
overrides_option = click.option(
    "--config",
    "overrides",
    type=PATH,
    help="A TOML file of settings that override the preset.  [default: none]",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")


def make_precision_option(*, training: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return the `--precision` option. Training has no loss scaling, so it does not offer fp16."""
    return click.option(
        "--precision",
        type=click.Choice(["auto", "fp32", "bf16"] + ([] if training else ["fp16"])),
        default="auto",
        help="Precision of convolutions; flow stays float32. auto is bf16 where the device supports it.",
    )


class _ParsedType(click.ParamType, ABC):  # type: ignore[type-arg]  # not subscriptable in click 8.2
    """A parameter type whose `parse` returns None for text that is not of the form `expected`."""

    metavar: ClassVar[str]
    expected: str

    @abstractmethod
    def parse(self, text: str) -> object:
        """Return the value of `text`, or None if it is malformed."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):  # click also passes values that are already converted
            return value
        if (parsed := self.parse(value)) is None:
            self.fail(f"{value!r} is not {self.expected}.", param, ctx)
        return parsed

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.metavar


class SizeType(_ParsedType):
    """An image size in pixels. With `max_side`, each side must be from 1 to `max_side`."""

    name = "size"
    metavar = "WxH"

    def __init__(self, max_side: int | None = None) -> None:
        self.max_side = max_side
        bounds = f" with sides from 1 to {max_side}" if max_side else ""
        self.expected = f"WIDTHxHEIGHT{bounds}, such as 1920x1080"

    def parse(self, text: str) -> tuple[int, int] | None:
        """Parse "1920x1080" into (width, height)."""
        from longflow.config import parse_size  # imports pydantic

        size = parse_size(text)
        if size and self.max_side and not all(0 < side <= self.max_side for side in size):
            return None
        return size


class FrameRangeType(_ParsedType):
    """An inclusive range of non-negative frame indices."""

    name = "frame range"
    metavar = "FIRST:LAST"
    expected = "FIRST:LAST, such as 20:31"

    def parse(self, text: str) -> range | None:
        """Parse "20:31" into range(20, 32)."""
        return _parse_inclusive_range(r"(\d{1,9}):(\d{1,9})", text)


class FrameCountOrRangeType(_ParsedType):
    """A frame count, or an inclusive range of frame numbers, which may be negative in Blender."""

    name = "frames"
    metavar = "N|FIRST:LAST"
    expected = "a positive count or FIRST:LAST, such as 10:40"

    def parse(self, text: str) -> int | range | None:
        """Parse "12" into 12, and "10:40" into range(10, 41)."""
        if re.fullmatch(r"\s*\d{1,6}\s*", text):
            return int(text) or None
        return _parse_inclusive_range(r"(-?\d{1,6}):(-?\d{1,6})", text)


class GapListType(_ParsedType):
    """A set of frame gaps."""

    name = "gaps"
    metavar = "G,G"
    expected = "a list of positive integers, such as 1,2,5"

    def parse(self, text: str) -> tuple[int, ...] | None:
        """Parse "5,1,1" into (1, 5)."""
        if not re.fullmatch(r" *[1-9]\d{0,5} *(, *[1-9]\d{0,5} *)*", text):
            return None
        return tuple(sorted({int(gap) for gap in text.split(",")}))


class IndexListType(_ParsedType):
    """A list of indices and inclusive index ranges."""

    name = "indices"
    metavar = "INDICES"
    expected = "one of the forms 2, 0..4 and 0,4"

    def parse(self, text: str) -> list[int] | None:
        """Parse "0..2,4" into [0, 1, 2, 4]."""
        indices: list[int] = []
        for part in text.split(","):
            if not (index_range := _parse_inclusive_range(r"(\d{1,3})(?:\.\.(\d{1,3}))?", part)):
                return None
            indices += index_range
        return indices


def _parse_inclusive_range(pattern: str, text: str) -> range | None:
    """Return the non-empty range from group 1 of `pattern` to group 2, which defaults to group 1."""
    match = re.fullmatch(pattern, text.strip())
    return (range(int(match[1]), int(match[2] or match[1]) + 1) or None) if match else None


def reduce_gc_frequency() -> None:
    """Run the garbage collector rarely: traversing PyTorch's objects costs more than a small job."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 clip" and "1,200 clips"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


class _InterruptedError(click.ClickException):
    exit_code = 130  # 128 + SIGINT, as shells report Ctrl-C


class CommandGroup(click.Group):
    """A command group that logs to stderr and reports user errors without a traceback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        settings = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
        super().__init__(*args, context_settings=settings, **kwargs)
        click.version_option(__version__)(self)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. SIGTERM raises KeyboardInterrupt, so that it cleans up as Ctrl-C does."""
        handler = _StderrHandler()
        logger = logging.getLogger("longflow")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        previous_sigterm_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently on this error
        except KeyboardInterrupt:
            raise _InterruptedError("Stopped. Run the same command again to resume.") from None
        except (LongflowError, OSError) as error:
            if is_out_of_space(error):
                raise click.ClickException(
                    f"{error}. Finished work is kept: free disk space, and run the same command again."
                ) from error
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, previous_sigterm_handler)
            logger.removeHandler(handler)
