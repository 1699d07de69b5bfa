"""Renders a clip's panel images and values as the JSON data that viewer.js displays."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset.schema import Labels, Status, View, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.dataset.viewer.excerpt import ClipExcerpt, encode_jpeg, get_bin_centers
from longflow.dataset.viewer.geometry_panels import render_geometry_panels
from longflow.images import encode_data_uri
from longflow.pictures import flow_picture, flow_scale, render_heatmap
from longflow.runtime.jobs import run_jobs

STATUS_COLORS = {  # the Okabe-Ito palette, which is safe for color-blind users
    Status.UNKNOWN: (0, 0, 0),
    Status.MATCHED: (225, 228, 235),
    Status.OCCLUDED: (213, 94, 0),
    Status.OUT_OF_FRAME: (0, 114, 178),
    Status.BEHIND_CAMERA: (204, 121, 167),
    Status.COLOUR_MISMATCH: (240, 228, 66),
}
WARP_ERROR_SCALE = 64  # 8-bit levels
DISTANCE_SCALE_WIDTH_FRACTION = 368 / 3840  # the distance at which the training loss weight saturates

Uint8Image = NDArray[np.uint8]
_STATUS_PALETTE = np.array(list(STATUS_COLORS.values()), np.uint8)
_IS_COMPARABLE = np.isin(list(Status), (Status.UNKNOWN, Status.MATCHED, Status.COLOUR_MISMATCH))


def render_clip(excerpt: ClipExcerpt, scale: float | None, advance: Callable[[], None]) -> dict[str, Any]:
    """Render all panels of `excerpt`, calling `advance` once per pair.

    `scale` is the flow magnitude in pixels at full saturation; None derives it from the excerpt.
    """
    clip, pairs = excerpt.clip, excerpt.pairs
    views = sorted(set(excerpt.views).union(*pairs))

    def read_image(view: View) -> Uint8Image:
        return np.asarray(cv2.resize(clip.rgb(view), excerpt.size, interpolation=cv2.INTER_AREA), np.uint8)

    def read_labels(pair: tuple[View, View]) -> tuple[Labels, float]:
        """Return the labels at the display size, and the matched fraction at full size."""
        labels = clip.labels(*pair)
        resize = excerpt.resize_nearest
        resized = Labels(resize(labels.flow), resize(labels.status), resize(labels.distance))
        return resized, np.count_nonzero(labels.match) / labels.match.size

    images = dict(zip(views, run_jobs(read_image, views), strict=True))
    labels_by_pair = {}
    for pair, result in zip(pairs, run_jobs(read_labels, pairs), strict=True):
        labels_by_pair[pair] = result
        advance()
    flows = [labels.flow[::4, ::4] for labels, _ in labels_by_pair.values()]
    full_scale = scale or (float(f"{flow_scale(*flows):.2g}") if flows else 1)
    depth_range, depth_panels = _render_depth_panels(excerpt)
    geometry_legends, geometry_panels = render_geometry_panels(excerpt)

    def render_pair(pair: tuple[View, View]) -> tuple[str, dict[str, Any]]:
        source, target = pair
        labels, matched_fraction = labels_by_pair[pair]
        panels = _render_pair_panels(excerpt, labels, images[source], images[target], full_scale)
        key = f"{_format_view_key(source)}/{get_label_group(source, target)}"
        return key, {"target": target, "matchedFraction": matched_fraction, **panels}

    probe_rows, probe_columns = excerpt.probe_indices
    return {
        **{key: getattr(clip, key) for key in ("name", "split", "width", "height", "eyes", "frames")},
        "frameRange": [excerpt.frames[0], excerpt.frames[-1]],
        "labelGroups": list(dict.fromkeys(get_label_group(*pair) for pair in pairs)),
        "scales": {"flow": full_scale, "depth": depth_range, "distance": _get_distance_scale(clip)},
        "geometry": geometry_legends,
        "probeRows": get_bin_centers(clip.height, excerpt.size[1])[probe_rows].tolist(),
        "probeColumns": get_bin_centers(clip.width, excerpt.size[0])[probe_columns].tolist(),
        "views": {
            _format_view_key(view): {
                "rgb": encode_jpeg(images[view]),
                **depth_panels.get(view, {}),
                **geometry_panels.get(view, {}),
            }
            for view in views
        },
        "pairs": dict(run_jobs(render_pair, pairs)),
    }


def render_legends() -> dict[str, Any]:
    """Render the legends, with the same color maps as the panels."""
    coordinates = np.linspace(-1, 1, 97, dtype=np.float32)
    color_wheel = flow_picture(np.dstack(np.meshgrid(coordinates, coordinates)), 1)
    return {
        "colorWheel": encode_data_uri(color_wheel, "png"),
        "colorBar": encode_data_uri(render_heatmap(np.arange(256)[None], 255), "png"),
        "errorScale": WARP_ERROR_SCALE,
        "status": [[status.name.lower().replace("_", " "), color] for status, color in STATUS_COLORS.items()],
    }


def _render_pair_panels(
    excerpt: ClipExcerpt, labels: Labels, source: Uint8Image, target: Uint8Image, full_scale: float
) -> dict[str, Any]:
    width, height = excerpt.size
    # Planes and OpenCV calls: NumPy is slow along an axis of two or three elements.
    x = np.arange(width, dtype=np.float32) + labels.flow[..., 0] * (width / excerpt.clip.width)
    y = np.arange(height, dtype=np.float32)[:, None] + labels.flow[..., 1] * (height / excerpt.clip.height)
    in_frame = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    comparable = in_frame & _IS_COMPARABLE.take(labels.status)
    x, y = np.where(in_frame, x, 0), np.where(in_frame, y, 0)
    warped = cv2.remap(target, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    errors = [_sum_channels(cv2.absdiff(image, source)) * comparable for image in (warped, target)]
    comparable_count = np.count_nonzero(comparable)
    background = (_STATUS_PALETTE // 2).take(labels.status * ~labels.match, axis=0)
    warped = cv2.copyTo(warped, comparable.view(np.uint8), background)
    return {
        "flow": encode_jpeg(flow_picture(labels.flow, full_scale)),
        "status": encode_data_uri(_STATUS_PALETTE.take(labels.status, axis=0), "png"),
        "distance": encode_jpeg(render_heatmap(labels.distance, _get_distance_scale(excerpt.clip))),
        "warp": encode_jpeg(warped),
        "error": encode_jpeg(render_heatmap(errors[0], 3 * WARP_ERROR_SCALE)),
        "meanErrors": [int(error.sum()) / (3 * comparable_count) for error in errors]
        if comparable_count
        else None,
        "probes": excerpt.encode_probes(labels.flow, labels.status, labels.distance),
    }


def _sum_channels(image: NDArray[Any]) -> NDArray[np.uint16]:
    return np.asarray(image[..., 0].astype(np.uint16) + image[..., 1] + image[..., 2])


def _render_depth_panels(excerpt: ClipExcerpt) -> tuple[list[float] | None, dict[View, dict[str, str]]]:
    """Return [far, near] in meters of a logarithmic scale that all frames share, and each view's panel."""
    clip = excerpt.clip
    if not clip.has_array("depth"):
        return None, {}
    views = excerpt.views
    depths = np.stack(list(run_jobs(lambda view: excerpt.resize_nearest(clip.depth(view)), views)))
    finite_depths = depths[np.isfinite(depths) & (depths > 0)]
    near, far = np.percentile(finite_depths, (1, 99)).tolist() if finite_depths.size else (1, 1)
    near, far = near / 1.2, far * 1.2  # the margin distinguishes the farthest surface from the sky
    log_inverse_depths = np.log(far / depths.clip(near, far))
    return [far, near], {
        view: {
            "depth": encode_jpeg(render_heatmap(log_inverse_depth, np.log(far / near))),
            "probes": excerpt.encode_probes(depth),
        }
        for view, depth, log_inverse_depth in zip(views, depths, log_inverse_depths, strict=True)
    }


def _get_distance_scale(clip: Clip) -> int:
    return max(round(DISTANCE_SCALE_WIDTH_FRACTION * clip.width), 1)


def _format_view_key(view: View) -> str:
    return f"{view.eye}/{view.frame}"
