"""HTML fragments for reports. These functions escape all text."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from longflow.images import encode_data_uri
from longflow.reporting.html_page import render_page

LINE_COLORS = ("#ffc857", "#56b4e9", "#00c896", "#e38cc0", "#ff7f50")


def render_report_page(title: str, elements: Iterable[str]) -> str:
    """Return an HTML document with a heading and the HTML fragments `elements`."""
    style = files("longflow.reporting").joinpath("html_elements.css").read_text("utf-8")
    return render_page(title, "\n".join([f"<h1>{escape(title)}</h1>", *elements]), style)


def render_paragraph(text: str, css_class: str = "") -> str:
    """Return a paragraph."""
    return f'<p class="{css_class}">{escape(text)}</p>'


def render_figure(image: NDArray[np.uint8], caption: str) -> str:
    """Return a figure that embeds `image` (H, W, 3)."""
    return _render_image_figure(encode_data_uri(image, "webp"), caption)


def render_animation(frames: Sequence[NDArray[np.uint8]], milliseconds: int, caption: str) -> str:
    """Return a figure that loops over `frames` (H, W, 3), showing each for `milliseconds`."""
    first_image, *other_images = map(Image.fromarray, frames)
    buffer = io.BytesIO()
    first_image.save(
        buffer, "webp", save_all=True, append_images=other_images, duration=milliseconds, loop=0, quality=88
    )
    uri = f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return _render_image_figure(uri, caption)


def render_row(*elements: str, columns: int | None = None) -> str:
    """Lay out HTML fragments in a grid; by default, in a single row."""
    return f'<div class="row" style="--columns: {columns or len(elements)}">{"".join(elements)}</div>'


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table."""

    def render_cells(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{render_cells('th', header)}{''.join(render_cells('td', row) for row in rows)}</table>"


def render_line_chart(lines: Mapping[str, Sequence[tuple[float, float]]], caption: str) -> str:
    """Return an SVG figure of named series of (step, value) points. The value axis starts at zero."""
    max_step, max_value = np.max([point for line in lines.values() for point in line], axis=0).clip(1e-9)
    elements = [f'<text x="520" y="236" text-anchor="end">step {max_step:.0f}</text>']
    for fraction in (0, 0.5, 1):
        y, label = 218 - 190 * fraction, f"{fraction * max_value:.3g}"
        elements.append(f'<path d="M50 {y}H520"/><text x="44" y="{y + 4}" text-anchor="end">{label}</text>')
    for index, (name, line) in enumerate(lines.items()):
        color = LINE_COLORS[index % len(LINE_COLORS)]
        points = " ".join(
            f"{50 + 470 * step / max_step:.1f},{218 - 190 * value / max_value:.1f}" for step, value in line
        )
        elements.append(f'<polyline points="{points}" stroke="{color}"/>')
        elements.append(f'<text x="{50 + 95 * index}" y="14" style="fill: {color}">{escape(name)}</text>')
    return _add_caption(f'<svg viewBox="0 0 530 242" role="img">{"".join(elements)}</svg>', caption)


def _render_image_figure(uri: str, caption: str) -> str:
    return _add_caption(f'<img src="{uri}" alt="{escape(caption)}">', caption)


def _add_caption(element: str, caption: str) -> str:
    return f"<figure>{element}<figcaption>{escape(caption)}</figcaption></figure>"
