"""The whole pipeline, small enough for two cores."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from longflow.app.report import DemoResults, render_demo_report
from longflow.dataset.generate import render
from longflow.flowtrain import config as flow_presets
from longflow.flowtrain.stages import train_stages
from longflow.reporting.html_page import write_page
from longflow.vfi import presets as vfi_presets
from longflow.vfi.finetuning import finetune

log = logging.getLogger(__name__)

SEED = 4  # its held-out clips all have long displacements, as the report is about large motion


@dataclass(frozen=True)
class DemoConfig:
    """The demo's job sizes. Frame sizes are (width, height) in pixels."""

    showcase_size: tuple[int, int] = (512, 288)
    clip_count: int = 24  # three of them are held out
    size: tuple[int, int] = (256, 192)
    flow: flow_presets.TrainingConfig = flow_presets.DEMO
    interpolation: vfi_presets.FinetuneConfig = vfi_presets.DEMO


def run_demo(output_directory: Path, config: DemoConfig | None = None) -> Path:
    """Render, train and write the report, resuming each step. Return the report's path."""
    config = config or DemoConfig()
    step_seconds: dict[str, float] = {}

    @contextmanager
    def time_step(title: str) -> Iterator[None]:
        log.info("%d. %s", len(step_seconds) + 1, title)
        start = time.monotonic()
        yield
        step_seconds[title] = time.monotonic() - start

    with time_step("Render a stereo sample clip"):
        (showcase,) = render(out=output_directory / "showcase", size=config.showcase_size).values()
    with time_step("Render training clips"):
        store = render(
            out=output_directory / "data",
            clips=config.clip_count,
            seed=SEED,
            size=config.size,
            eyes=1,
            quality="draft",
        )
    with time_step("Train flow, stages 0 to 4"):
        stages = train_stages([output_directory / "data"], output_directory / "flow", range(5), config.flow)
    with time_step("Train interpolation with that flow"):
        interpolation = finetune(
            output_directory / "data",
            output_directory / "vfi",
            config.interpolation,
            flow_prior=output_directory / "flow",
        )
    write_page(
        output_directory / "report.html",
        render_demo_report(DemoResults(showcase, store, stages, interpolation, step_seconds)),
    )
    return output_directory / "report.html"
