"""Compare labels with the Cycles Vector pass and with a brute-force ray cast.

python benchmarks/label_accuracy.py SCENE... [--size 384x256] [--blender PATH]
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numba
import numpy as np
from reference_cycles import save_baked_copy, time_render
from timing import print_table

from longflow.click_utils import SizeType
from longflow.dataset import Status, View
from longflow.dataset.generate import render
from longflow.dataset.generation.scene_loader import prepare_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, resolve_clip_specs
from longflow.dataset.labelling.view_cache import load_view

FLOW_TOLERANCE_PIXELS = 0.01


class LabelAccuracy(NamedTuple):
    """Fractions of pixels, each in 0..1."""

    known_fraction: float  # of surface pixels, those with a label
    compared_fraction: float  # of surface pixels, those comparable with the Vector pass
    vector_agreement: float  # of compared pixels, those within FLOW_TOLERANCE_PIXELS
    visibility_agreement: float


def _find_nearest_hits(origin, directions, triangles):
    """Intersect (N, 3) rays with (T, 3, 3) triangles; return (N, 4): ray parameter, triangle, u, v."""
    a, b, c = triangles.transpose(1, 0, 2)
    ab, ac, offset = b - a, c - a, origin - a
    normals, u_axes, v_axes = np.cross(ac, ab), np.cross(ac, offset), np.cross(offset, ab)
    hits = np.full((len(directions), 4), np.inf)
    _intersect_all(directions, normals, u_axes, v_axes, (ac * v_axes).sum(axis=1), hits)
    return hits


@numba.njit
def _intersect_all(directions, normals, u_axes, v_axes, t_numerators, hits):
    """Run Möller-Trumbore on every ray and triangle. Scalar arithmetic keeps the compile time short."""
    for index in range(len(normals)):
        normal, u_axis, v_axis = normals[index], u_axes[index], v_axes[index]
        for ray in range(len(directions)):
            x, y, z = directions[ray, 0], directions[ray, 1], directions[ray, 2]
            determinant = x * normal[0] + y * normal[1] + z * normal[2]
            u = (x * u_axis[0] + y * u_axis[1] + z * u_axis[2]) * determinant
            v = (x * v_axis[0] + y * v_axis[1] + z * v_axis[2]) * determinant
            scale = determinant * determinant
            if (u >= 0) & (v >= 0) & (u + v <= scale) and determinant:
                t = t_numerators[index] / determinant
                if 0 < t < hits[ray, 0]:
                    hits[ray, 0], hits[ray, 1], hits[ray, 2], hits[ray, 3] = t, index, u / scale, v / scale


def _compute_facing(corners, rays):
    """Return the (N,) dot products of the normals of (N, 3, 3) triangles with (N, 3) rays."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return np.einsum("na,na->n", normals, rays)


def measure_visibility_agreement(clip, source, target, ray_count=20_000):
    """Return the fraction of labelled, in-frame surface pixels whose occlusion matches a ray cast.

    Triangles carry no alpha, so rays that first hit a transparent object are excluded.
    """
    status = clip.labels(source, target).status
    source_view, target_view = load_view(clip, source), load_view(clip, target)
    source_mesh, target_mesh, surface = source_view.mesh, target_view.mesh, source_view.geometry.surface
    is_evaluated = np.isin(status, (Status.MATCHED, Status.OCCLUDED, Status.COLOUR_MISMATCH)) & (surface >= 0)
    ys, xs = np.random.default_rng(0).permutation(np.argwhere(is_evaluated))[:ray_count].T
    source_triangles, target_triangles = (
        mesh.transform_vertices(np.eye(3, 4))[mesh.triangles] for mesh in (source_mesh, target_mesh)
    )
    source_pose, target_origin = clip.camera_to_world[source], clip.camera_to_world[target][:3, 3]
    pixel_to_ray = source_pose[:3, :3] @ np.linalg.inv(clip.intrinsics[source])
    source_rays = np.stack([xs, ys, np.ones_like(xs)], axis=1) @ pixel_to_ray.T
    source_hits = _find_nearest_hits(source_pose[:3, 3], source_rays, source_triangles)
    _, hit_indices, u, v = np.nan_to_num(source_hits, posinf=0).T
    hit_indices = hit_indices.astype(int)
    target_corners = target_triangles[source_mesh.match_triangles(target_mesh)[hit_indices]]
    target_rays = np.einsum("nc,nca->na", np.stack([1 - u - v, u, v], axis=1), target_corners) - target_origin
    ray_parameters, occluders, _, _ = _find_nearest_hits(target_origin, target_rays, target_triangles).T
    is_blocked = ray_parameters < 1 - 1e-5
    source_facing = _compute_facing(source_triangles[hit_indices], source_rays)
    is_occluded = is_blocked | (source_facing * _compute_facing(target_corners, target_rays) <= 0)
    is_excluded = source_mesh.repeat_per_triangle("see_through")[hit_indices] & (
        hit_indices != surface[ys, xs]
    )
    is_excluded[is_blocked] |= target_mesh.repeat_per_triangle("see_through")[
        occluders[is_blocked].astype(int)
    ]
    return (is_occluded == (status[ys, xs] == Status.OCCLUDED))[~is_excluded].mean()


def measure_accuracy(scene, size, first_frame=None, program=None):
    """Render four frames of `scene` at `size` (width, height), and return their `LabelAccuracy`."""
    options = {"size": size, "first_frame": first_frame, "frames": 4, "eyes": 1, "quality": "draft"}
    with tempfile.TemporaryDirectory() as directory:
        if str(scene).endswith(".blend"):
            scene = save_baked_copy(scene, directory, program)
        (clip,) = render([scene], Path(directory, "data"), blender=program, gaps=(1,), **options).values()
        (spec,) = resolve_clip_specs([scene], RenderOptions(**options))
        passes, *_ = time_render(prepare_scene(spec, Path(directory)), "vector", 1, directory, program)
        source = View(0, 1)
        is_surface = np.isfinite(clip.depth(source))
        labels = clip.labels(source, View(0, 2))
        vector_flow = passes.get_planes("Vector", "ZW").transpose(1, 2, 0) * (-1, 1)
        # For the Vector pass, Cycles hides particles in their first and last frames. Some of their pixels
        # then show another particle at almost the same depth, so such objects are excluded entirely.
        is_same_surface = np.isclose(passes.get_depth(), clip.depth(source), rtol=1e-3)
        object_ids = clip.geometry.object_ids(source)
        matching_ids = [
            object_id
            for object_id in np.unique(object_ids)
            if is_same_surface[object_ids == object_id].mean() > 0.5
        ]
        is_same_surface &= np.isin(object_ids, matching_ids)
        is_compared = is_surface & is_same_surface & np.isfinite(labels.flow[..., 0])
        errors = np.linalg.norm(labels.flow - vector_flow, axis=-1)[is_compared]
        return LabelAccuracy(
            known_fraction=(labels.status != Status.UNKNOWN)[is_surface].mean(),
            compared_fraction=is_compared[is_surface].mean(),
            vector_agreement=(errors <= FLOW_TOLERANCE_PIXELS).mean(),
            visibility_agreement=measure_visibility_agreement(clip, View(0, 0), View(0, 3)),
        )


@click.command(help=__doc__)
@click.argument("scenes", nargs=-1, required=True)
@click.option("--size", type=SizeType(), default="384x256")
@click.option("--first-frame", type=int)
@click.option("--blender")
def main(scenes, size, first_frame, blender):
    rows = []
    for scene in scenes:
        accuracy = measure_accuracy(scene, size, first_frame, blender)
        rows.append([Path(scene).name, *(f"{fraction:.3%}" for fraction in accuracy)])
    header = ["Scene", "Known", "Compared with Vector", "Within 0.01 px", "Visibility matches brute force"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
