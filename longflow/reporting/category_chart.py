"""An SVG line chart over named categories."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from longflow.reporting.html_elements import LINE_COLORS

MIN_VALUE = 0.01  # smaller values, including zero, are drawn here
_LEFT, _RIGHT, _TOP, _BOTTOM, _LEGEND_ROW_HEIGHT = 50, 520, 12, 202, 16


def render_category_chart(
    categories: Sequence[str], series: Mapping[str, Sequence[float | None]], caption: str
) -> str:
    """Return a figure with one value of each series per category, on a logarithmic axis. None is omitted."""
    exponents = [
        math.log10(max(value, MIN_VALUE))
        for values in series.values()
        for value in values
        if value is not None
    ]
    min_exponent = math.floor(min(exponents, default=0))
    max_exponent = max(math.ceil(max(exponents, default=0)), min_exponent + 1)
    positions = [
        _LEFT + (_RIGHT - _LEFT) * (index + 0.5) / len(categories) for index in range(len(categories))
    ]

    def get_y(value: float) -> float:
        fraction = (math.log10(max(value, MIN_VALUE)) - min_exponent) / (max_exponent - min_exponent)
        return round(_BOTTOM - (_BOTTOM - _TOP) * fraction, 1)

    elements = [
        f'<text x="{x:.1f}" y="{_BOTTOM + 18}" text-anchor="middle">{escape(category)}</text>'
        for x, category in zip(positions, categories, strict=True)
    ]
    for value in (10.0**exponent for exponent in range(min_exponent, max_exponent + 1)):
        elements.append(f'<path d="M{_LEFT} {get_y(value)}H{_RIGHT}"/>')
        elements.append(f'<text x="{_LEFT - 6}" y="{get_y(value) + 4}" text-anchor="end">{value:g}</text>')
    legend_y = _BOTTOM + 22
    for index, (name, values) in enumerate(series.items()):
        cycle, color_index = divmod(index, len(LINE_COLORS))
        color, legend_y = LINE_COLORS[color_index], legend_y + _LEGEND_ROW_HEIGHT
        points = [(x, get_y(value)) for x, value in zip(positions, values, strict=True) if value is not None]
        for line in (points, [(_LEFT, legend_y - 4), (_LEFT + 24, legend_y - 4)]):
            coordinates = " ".join(f"{x:.1f},{y}" for x, y in line)
            elements.append(
                f'<polyline points="{coordinates}" stroke="{color}" stroke-dasharray="{4 * cycle}"/>'
            )
        elements += [f'<circle cx="{x:.1f}" cy="{y}" r="3" fill="{color}"/>' for x, y in points]
        elements.append(f'<text x="{_LEFT + 30}" y="{legend_y}" style="fill: {color}">{escape(name)}</text>')
    svg = f'<svg viewBox="0 0 530 {legend_y + 6}" role="img">{"".join(elements)}</svg>'
    return f"<figure>{svg}<figcaption>{escape(caption)}</figcaption></figure>"
