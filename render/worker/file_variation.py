"""Give a user's scene file a random time window, lighting and camera, from `scenes.write_variation`."""

import json
import math
import random
import statistics
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import bpy
from mathutils import Matrix, Vector

from longflow.errors import LongflowError
from longflow.render.worker.scene_builder import add_camera, add_lights
from longflow.render.worker.shader_builder import create_world

CANDIDATE_COUNT = 24
MAX_YAW_CHANGE = 1.0  # radians from the file's camera; a set is often built only for that side
SKY_DISTANCE = 1e4  # in subject distances
_PROBE_GRID = [(x / 4.5, y / 3.5) for x in range(-4, 5) for y in range(-3, 4)]
# In camera axes. The paths that are not listed follow a random direction.
_PATH_DIRECTIONS = {"forward": (0, 0, -1), "backward": (0, 0, 1), "vertical": (0, 1, 0)}
_PATH_DIRECTIONS |= {"sideways": (1, 0, 0), "orbit": (1, 0, 0), "pan": (0, 0, 0), "static": (0, 0, 0)}


class FileVariation:
    """Applies the variation in `directory` to `scene`. `first_frame` starts its time window."""

    def __init__(self, directory: Path, scene: Any) -> None:
        self._directory, self._scene = directory, scene
        self._spec = json.loads((directory / "variation.json").read_text(encoding="utf-8"))
        self._factors = self._spec["factors"]
        start_count = max(scene.frame_end + 2 - self._spec["frames"] - scene.frame_start, 1)
        # The offset is independent of the frame count, unless the window would overrun the animation.
        offset = self._create_rng("time").randrange(max(scene.frame_end + 1 - scene.frame_start, 1))
        self.first_frame: int = scene.frame_start + offset % start_count

    def replace_lighting(self) -> None:
        """Replace the world and the suns, and vary the power of the other lights."""
        rng = self._create_rng("lights")
        for obj in [obj for obj in self._scene.objects if obj.type == "LIGHT" and obj.data.type == "SUN"]:
            bpy.data.objects.remove(obj)
        for light in bpy.data.lights:
            light.energy *= 2 ** (self._factors["exposure"] + rng.uniform(-1, 0.7))
        self._scene.world = create_world(self._directory, self._spec["light"])
        add_lights(self._spec["light"])

    def replace_camera(self, framing_distance: float | None) -> None:
        """Replace the active camera with a moving one that views the same subject.

        `framing_distance` is the distance of a default camera to the scene's center; None for the file's.
        """
        scene, factors, original = self._scene, self._factors, self._scene.camera
        start_pose, distance = self._sample_start_pose(framing_distance)
        poses = self._animate_camera(start_pose, distance)
        rotations = [pose.to_quaternion() for pose in poses]
        for previous, rotation in pairwise(rotations):
            rotation.make_compatible(previous)
        aperture_diameter = self._spec["blur_diameter_mm"] * distance / factors["focal_length"]
        camera_spec = {
            "location": list(zip(*(pose.translation for pose in poses), strict=True)),
            "rotation_quaternion": list(zip(*rotations, strict=True)),
            "scale": [[1]] * 3,
            "lens": [factors["focal_length"]],
            "sensor": self._spec["sensor"],
            "near": distance / 200,
            "focus": distance,
            "f_stop": factors["focal_length"] / 1000 / aperture_diameter if aperture_diameter else None,
            "shutter": factors["motion_blur"],
        }
        scene.timeline_markers.clear()  # they can switch cameras
        add_camera(camera_spec, self.first_frame)
        scene.camera.data.clip_end = max(original.data.clip_end, 100 * distance)

    def _create_rng(self, name: str) -> random.Random:
        return random.Random(f"{self._spec['seed']} {name}")

    def _cast_ray(self, origin: Any, direction: Any) -> float:
        """Return the distance to the first surface, or infinity."""
        is_hit, point, *_ = self._scene.ray_cast(bpy.context.evaluated_depsgraph_get(), origin, direction)
        return float((point - origin).length) if is_hit else math.inf

    def _sample_start_pose(self, framing_distance: float | None) -> tuple[Any, float]:
        """Return a camera pose with a free line of sight to a subject, and the distance between them."""
        rng, original, candidates = self._create_rng("camera"), self._scene.camera, []
        bpy.context.view_layer.update()
        origin, original_rotation, _ = original.matrix_world.decompose()
        right = original_rotation @ Vector((1, 0, 0))
        # A longer lens moves back, so that the subject keeps about its size.
        lens_ratio = (
            self._factors["focal_length"]
            / self._spec["sensor"]
            * original.data.sensor_width
            / original.data.lens
        )
        for _ in range(CANDIDATE_COUNT):
            spread = 0.05 if framing_distance else 0.3 * original.data.sensor_width / original.data.lens
            ray = (
                original_rotation
                @ Vector((rng.uniform(-spread, spread), rng.uniform(-spread, spread) / 2, -1))
            ).normalized()
            depth = framing_distance or 0.9 * self._cast_ray(origin, ray)
            yaw = math.atan2(right.y, right.x) + rng.uniform(-1, 1) * (
                math.pi if framing_distance else MAX_YAW_CHANGE
            )
            rotation = (
                Matrix.Rotation(yaw, 4, "Z")
                @ Matrix.Rotation(math.radians(90 + self._factors["pitch"]), 4, "X")
                @ Matrix.Rotation(math.radians(self._factors["roll"]), 4, "Z")
            )
            expected_distance = depth * max(lens_ratio, 0.6) * rng.uniform(0.7, 1.05)
            if math.isinf(depth):
                continue
            subject, backward = origin + ray * depth, rotation.col[2].xyz
            free_distance = math.inf if framing_distance else 0.8 * self._cast_ray(subject, backward)
            distance = min(expected_distance, free_distance)
            candidates.append(
                (min(distance / expected_distance, 0.6), rotation, subject + backward * distance, distance)
            )
        if not candidates:
            raise LongflowError(
                f"Camera {original.name!r} sees no surface; aim it at the subject, or delete it."
            )
        _, rotation, position, distance = max(candidates, key=lambda candidate: candidate[0])
        return Matrix.Translation(position) @ rotation, distance

    def _animate_camera(self, start_pose: Any, distance: float) -> list[Any]:
        """Return poses that oscillate within free space, and that start at the median `image_speed`."""
        rng, factors, origin = self._create_rng("motion"), self._factors, start_pose.translation
        rotation, path = start_pose.to_3x3(), factors["camera_path"]
        random_direction = rng.uniform(-1, 1), rng.uniform(-0.3, 0.3), rng.uniform(-1, 1)
        direction = Vector(_PATH_DIRECTIONS.get(path, random_direction)).normalized()
        direction.x *= rng.choice((-1, 1))
        direction, pan_sign = rotation @ direction, rng.choice((-1, 1))
        free_distances = [self._cast_ray(origin, sign * direction) for sign in (-1, 1) if direction.length]
        amplitude = 0.5 * min([distance, *free_distances])

        def compute_pose(phase: float, pan_phase: float) -> Any:
            offset = direction * amplitude * math.sin(phase)
            yaw = pan_sign * 0.5 * math.sin(pan_phase)
            if path == "orbit":
                yaw += math.atan2(offset @ rotation.col[0], distance)
            return Matrix.Translation(origin + offset) @ Matrix.Rotation(yaw, 4, "Z") @ rotation.to_4x4()

        tangent_x, tangent_y = self._spec["half_fov_tangents"]
        rays = [(rotation @ Vector((x * tangent_x, y * tangent_y, -1))).normalized() for x, y in _PROBE_GRID]
        depths = [self._cast_ray(origin, ray) for ray in rays]
        points = [
            origin + ray * min(depth, SKY_DISTANCE * distance)
            for ray, depth in zip(rays, depths, strict=True)
        ]
        surface_points = [
            point for point, depth in zip(points, depths, strict=True) if depth < math.inf
        ] or points

        def measure_flow(points: list[Any], phase: float, pan_phase: float) -> float:
            start, end = (
                [pose.inverted() @ point for point in points]
                for pose in (start_pose, compute_pose(phase, pan_phase))
            )
            lengths: list[float] = [(a.xy / a.z - b.xy / b.z).length for a, b in zip(start, end, strict=True)]
            return statistics.median(lengths)

        speed = self._spec["image_speed_widths"] * 2 * tangent_x
        travel_speed = speed * math.sqrt(1 - factors["pan"] ** 2)
        step = _find_step(lambda step: measure_flow(surface_points, step, 0) >= travel_speed, 0.5)
        pan_step = _find_step(lambda pan_step: measure_flow(points, step, pan_step) >= 0.95 * speed, 1)
        return [compute_pose(index * step, index * pan_step) for index in range(self._spec["frames"])]


def _find_step(is_sufficient: Callable[[float], bool], max_step: float) -> float:
    """Return the least step up to `max_step`, to within 15%, that `is_sufficient`."""
    steps = [0.0, *(max_step / 1.15**exponent for exponent in range(70, 0, -1))]
    return next(filter(is_sufficient, steps), max_step)
