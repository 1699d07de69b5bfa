"""Invariants of composed scenes, checked by ray casting against their triangles, without Blender."""

from dataclasses import replace

import numba
import numpy as np
import pytest

from longflow.scenes import FAMILIES, sample_description
from longflow.scenes.camera import SENSOR_WIDTH_MM
from longflow.scenes.composition import compose_scene
from longflow.scenes.description import CLIP_SEED_STRIDE
from longflow.scenes.factors import SceneConfig
from longflow.scenes.geometry.primitives import make_boxes
from longflow.scenes.geometry.transforms import (
    UP,
    make_pose,
    make_vectors,
    normalize_vectors,
    transform_points,
)
from longflow.scenes.materials import MATTE
from longflow.scenes.props.terrain import Terrain, sample_height_noise
from longflow.scenes.semantics import get_semantic_class

# Seed, frame count and aspect ratio. The four short clips have fast, slow and static cameras.
CLIP_PARAMETERS = [
    *((index * (CLIP_SEED_STRIDE + 7), 7, (16 / 9, 1.5, 9 / 16)[index % 3]) for index in range(4)),
    (5, 60, 16 / 9),
]
# With seed 3 at width 384: object count, triangle count and the next random integer.
FINGERPRINTS = {
    "street": (104, 70998, 190536732),
    "valley": (332, 74594, 1493911116),
    "room": (65, 27814, 787951132),
    "herd": (84, 46920, 760025351),
    "reef": (191, 51312, 1542339768),
    "clutter": (112, 27360, 2066399468),
    "closeup": (28, 6070, 1028085183),
    "highway": (81, 27464, 39187972),
}


def count_triangles(builder):
    return sum(len(scene_object.mesh.triangles) for scene_object in builder.objects)


def get_pose(scene_object, frame_index):
    return scene_object.poses[frame_index % len(scene_object.poses)]


def compute_world_triangles(builder, frame_index):
    """Return the world-space triangles (n, 3, 3) and the index (n,) of each one's object."""
    vertices = {
        mesh: np.tensordot(
            mesh.compute_shape_key_weights()[0 if mesh.phases is None else frame_index], mesh.vertices, 1
        )
        for mesh in {scene_object.mesh for scene_object in builder.objects}
    }
    triangles = [
        transform_points(get_pose(scene_object, frame_index), vertices[scene_object.mesh]).take(
            scene_object.mesh.triangles, 0
        )
        for scene_object in builder.objects
    ]
    return np.concatenate(triangles), np.repeat(np.arange(len(triangles)), list(map(len, triangles)))


@numba.njit(fastmath=True)
def intersect_rays(triangles, rays, distances, hit_indices, normals):
    """Update `distances` and `hit_indices` in place. `normals` (3, 3) is a scratch buffer."""
    for index in range(len(triangles)):
        for edge in range(3):
            for axis in range(3):
                i, j, end = (axis + 1) % 3, (axis + 2) % 3, (edge + 1) % 3
                normals[edge, axis] = (
                    triangles[index, edge, i] * triangles[index, end, j]
                    - triangles[index, edge, j] * triangles[index, end, i]
                )
        determinant = (
            normals[0, 0] * triangles[index, 2, 0]
            + normals[0, 1] * triangles[index, 2, 1]
            + normals[0, 2] * triangles[index, 2, 2]
        )
        for ray in range(rays.shape[1]):
            x, y, z = rays[0, ray] * determinant, rays[1, ray] * determinant, rays[2, ray] * determinant
            a = normals[0, 0] * x + normals[0, 1] * y + normals[0, 2] * z
            b = normals[1, 0] * x + normals[1, 1] * y + normals[1, 2] * z
            c = normals[2, 0] * x + normals[2, 1] * y + normals[2, 2] * z
            if a >= 0 and b >= 0 and c >= 0 and determinant * determinant < distances[ray] * (a + b + c):
                distances[ray], hit_indices[ray] = determinant * determinant / (a + b + c), index


def cast_rays(triangles, rays):
    """Cast `rays` (n, 3) from the origin; return hit distances in ray lengths and triangle indices or -1."""
    # Allocating here, not in the kernel, saves Numba most of its compilation time.
    distances, hit_indices = np.full(len(rays), 1e9), np.full(len(rays), -1)
    intersect_rays(triangles, rays.T.copy(), distances, hit_indices, np.empty((3, 3)))
    return distances, hit_indices


def find_view_violations(builder, frame_index):
    """Return the names of the invariants that the view at `frame_index` violates."""
    triangles, object_indices = compute_world_triangles(builder, frame_index)
    camera_pose, aspect = builder.camera.poses[frame_index], builder.description.aspect
    triangles -= camera_pose[:3, 3]
    relative_size = np.array([min(aspect, 1), min(1 / aspect, 1)])
    tangents = SENSOR_WIDTH_MM / 2 / builder.camera.focal_lengths[frame_index] * relative_size
    x, y = np.meshgrid(*np.linspace(-0.9 * tangents, 0.9 * tangents, 9).T)
    view_rays = make_vectors(x.ravel(), y.ravel(), -1) @ camera_pose[:3, :3].T
    random_rays = normalize_vectors(np.random.default_rng(0).normal(size=(40, 3)))
    distances, hit_indices = cast_rays(triangles, np.vstack([view_rays, random_rays, UP, -UP]))
    view_ray_count = len(view_rays)
    visible_triangles = hit_indices[:view_ray_count][hit_indices[:view_ray_count] >= 0]
    above, below = (
        builder.objects[object_indices[index]] if index >= 0 else None for index in hit_indices[-2:]
    )
    eye_positions = transform_points(camera_pose, make_vectors([0, builder.description.baseline], 0, 0))
    clearance, focus_distance = builder.camera_region.clearance, builder.camera_region.focus_distance

    def contains_eye(scene_object):
        local_eyes = transform_points(np.linalg.inv(get_pose(scene_object, frame_index)), eye_positions)
        center, half_extents = scene_object.mesh.bounds
        is_solid = not scene_object.is_environment and scene_object.name not in ("rain", "snow")
        return is_solid and (abs(local_eyes - center) < half_extents).all(axis=1).any()

    violations = {
        "inside an object": any(map(contains_eye, builder.objects)),
        "insufficient clearance": distances[view_ray_count:].min() < 0.5 * clearance,
        "below the ground": below is None or (above and above.is_environment and above.name == "ground"),
        "mostly sky": len(visible_triangles) < 0.25 * view_ray_count,
        "fewer than two objects": len(set(object_indices[visible_triangles])) < 2,
        "occluded": np.median(distances[:view_ray_count]) < 0.12 * focus_distance,
    }
    return [name for name, is_violated in violations.items() if is_violated]


@pytest.mark.parametrize("family", FAMILIES)
def test_camera_keeps_clearance_and_views_objects_within_geometry_budget(family):
    for seed, frame_count, aspect in CLIP_PARAMETERS:
        scene = SceneConfig(pitch=[-15, 0])
        builder = compose_scene(sample_description(family, seed, frame_count, aspect, scene=scene), 384)
        assert "other" not in {get_semantic_class(f"{item.name} {item.index}") for item in builder.objects}
        for frame_index in (0, 59) if frame_count > 7 else (seed % frame_count,):
            assert find_view_violations(builder, frame_index) == [], (seed, frame_index)
        if frame_count == 7:
            assert len(builder.objects) < 600
            assert count_triangles(builder) < 115_000


def test_view_checks_detect_invalid_camera_poses():
    builder = compose_scene(sample_description("herd", 0, scene=SceneConfig(pitch=0)), 384)
    poses = builder.camera.poses
    builder.camera = replace(builder.camera, poses=make_pose((0, 0, -20)) @ poses)
    assert "below the ground" in find_view_violations(builder, 0)
    builder.camera = replace(builder.camera, poses=make_pose((0, 0, 5000)) @ poses)
    assert {"mostly sky", "fewer than two objects"} <= set(find_view_violations(builder, 0))
    builder.camera = replace(builder.camera, poses=poses)
    cube = make_boxes((0, 0, -0.1), (0.2, 0.2, 0.2), MATTE)
    builder.objects.append(
        replace(builder.objects[-1], name="cube", mesh=cube, poses=poses[:1], is_environment=False)
    )
    assert {"inside an object", "insufficient clearance", "occluded"} <= set(find_view_violations(builder, 0))


@pytest.mark.parametrize("family", FAMILIES)
def test_seed_reproduces_the_layout_of_this_generator_version_at_any_width(family):
    coarse, fine = (compose_scene(sample_description(family, 3), width) for width in (384, 3840))
    assert np.array_equal(coarse.camera.poses, fine.camera.poses)
    assert fine.detail_level > coarse.detail_level
    next_integer = fine.rng.integers(1 << 31)
    assert coarse.rng.integers(1 << 31) == next_integer
    assert (len(coarse.objects), count_triangles(coarse), next_integer) == FINGERPRINTS[family]


def test_terrain_projects_points_onto_its_mesh():
    builder = compose_scene(sample_description("herd", 1), 384)
    terrain = Terrain(
        builder, sample_height_noise(builder, 30), cell_size=1, extent=100, border_cell_count=10
    )
    mesh = terrain.make_mesh(MATTE)
    for point in terrain.project_points(np.random.default_rng(0).uniform(-40, 40, (20, 3))):
        distances, _ = cast_rays(mesh.vertices[0][mesh.triangles] - point - UP, -UP[None])
        assert distances[0] == pytest.approx(1)
