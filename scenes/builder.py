"""The scene under construction. A family lays out the world; the camera is then animated within it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from longflow.config import check_value
from longflow.errors import LongflowError
from longflow.scenes.camera import Camera, CameraRegion
from longflow.scenes.camera_motion import animate_camera, make_camera_poses
from longflow.scenes.description import SceneDescription
from longflow.scenes.geometry.mesh import Mesh
from longflow.scenes.geometry.route import Route
from longflow.scenes.materials import WHITE, Material, Texture, sample_color, scale_color
from longflow.scenes.objects import ObjectBatch, SceneObject, cast_static_rays
from longflow.scenes.shading.sky import compute_daylight
from longflow.scenes.shading.textures import PATTERNS
from longflow.scenes.type_aliases import Array, Color, Range

Option = TypeVar("Option")

USER_TEXTURE_PROBABILITY = 0.4  # per textured material, if the description has user textures
STRAIGHT_ROUTE = Route()


@dataclass(frozen=True)
class PointLight:
    """A spherical light source."""

    positions: Array  # (1 or frames, 3) in metres
    power: Array  # (3,) linear RGB in watts
    radius: float  # metres


class SceneBuilder:
    """Collects the camera, lights and objects of one clip. The world's z axis is up, and units are metres.

    Sample the layout from `rng`, in an order that depends on neither `factors` nor `frame_times`: a sweep
    of one factor then leaves the rest of the scene unchanged.
    """

    camera: Camera  # available in the callbacks of `call_after_camera`
    camera_region: CameraRegion

    def __init__(self, description: SceneDescription, detail_level: int = 1) -> None:
        self.description, self.factors = description, description.factors
        self.detail_level = detail_level  # 1 to 3; subpixel geometry would only add noise and render time
        self.rng = np.random.default_rng([description.seed, *description.family.encode()])
        self._camera_rng, self._user_texture_rng = self.rng.spawn(2)
        self.frame_times = np.arange(description.frames) / self.factors.fps * self.factors.object_speed
        self.daylight = compute_daylight(self.factors, description.seed)
        self.visibility_distance = 1000.0  # metres at which clear-day haze removes 63% of the contrast
        self.ambient_intensity = 0.12  # approximates the indirect light that a draft render omits
        self.is_outdoors = True  # rain and snow fall only outdoors
        self.point_lights: list[PointLight] = []
        self.objects: list[SceneObject] = []  # set by `finish_scene`
        self._batches: list[ObjectBatch] = []
        self._callbacks: list[Callable[[], object]] = []

    def sample_option(self, *options: Option) -> Option:
        """Return one of `options`, sampled uniformly."""
        return options[self.rng.integers(len(options))]

    def spawn_rng(self) -> np.random.Generator:
        """Return a child generator, for draws whose number depends on a factor or on `detail_level`."""
        return self.rng.spawn(1)[0]

    def sample_colors(
        self, count: int, saturation: Range = (0.1, 0.8), value: Range = (0.3, 0.9), hue: Range = (0, 1)
    ) -> Array:
        """Sample sRGB colors (count, 3) from HSV ranges."""
        return np.reshape([sample_color(self.rng, saturation, value, hue) for _ in range(count)], (count, 3))

    def sample_material(
        self,
        pattern: str,
        tile_size: float,
        primary_color: Color | None = None,
        secondary_color: Color | None = None,
        roughness: float = 1.0,
    ) -> Material:
        """Sample a textured material that repeats every `tile_size` metres.

        `secondary_color` defaults to a darker `primary_color`. If both are omitted, both are random.
        """
        check_value(
            "pattern", pattern, is_valid=pattern in PATTERNS, expected=f"one of {', '.join(PATTERNS)}"
        )
        if secondary_color is None:
            secondary_color = (
                sample_color(self.rng) if primary_color is None else scale_color(primary_color, 0.75)
            )
        seed = int(self.rng.integers(1 << 31))
        if primary_color is None:
            primary_color = sample_color(self.rng)
        texture: Texture | str = Texture(pattern, seed, (*primary_color,), (*secondary_color,))
        user_textures = self.description.assets.textures
        if user_textures and self._user_texture_rng.random() < USER_TEXTURE_PROBABILITY:
            texture = user_textures[self._user_texture_rng.integers(len(user_textures))]
        return Material(pattern, texture, tile_size, roughness)

    def sample_route(self, radius_range: Range) -> Route:
        """Sample a route that curves to the left or to the right."""
        return Route(self.sample_option(-1, 1) * self.rng.uniform(*radius_range))

    def interpolate_keyframes(self, keyframes: Mapping[float, ArrayLike]) -> Array:
        """Return smooth values (frames, ...) through `keyframes`, keyed by seconds. The end values hold."""
        from scipy.interpolate import PchipInterpolator  # slow to import, and no built-in family needs it

        check_value("keyframes", list(keyframes), is_valid=len(keyframes) > 1, expected="two or more times")
        times = sorted(keyframes)
        interpolator = PchipInterpolator(times, np.array([keyframes[time] for time in times], float))
        return np.asarray(interpolator(self.frame_times.clip(times[0], times[-1])))

    def animate_mesh(self, mesh: Mesh, frequency: float) -> Mesh:
        """Return `mesh` cycling through its shape keys at `frequency` Hz, from a random phase."""
        return replace(mesh, phases=2 * np.pi * (frequency * self.frame_times + self.rng.random()))

    def set_camera_region(
        self,
        size: tuple[float, float],
        height_range: Range,
        focus_distance: float,
        heading: float = 0.0,
        center: tuple[float, float] = (0.0, 0.0),
        route: Route = STRAIGHT_ROUTE,
    ) -> None:
        """Let the factors move the camera within a box of `size` (x, y) around `center`, bent along `route`.

        It starts at `center`, within `height_range`, and looks `heading` radians counterclockwise from +x.
        """
        low, high = height_range
        check_value("height_range", height_range, is_valid=0 < low <= high, expected="0 < low <= high")
        height = low * (high / low) ** self.factors.camera_height
        heights = max(height - 0.2 * focus_distance, low), min(height + 0.2 * focus_distance, high)
        self._set_region(route, center, (size[0] / 2, size[1] / 2), heights, height, heading, focus_distance)

    def aim_camera(self, target: ArrayLike, distance: float, heading: float = 0.0) -> None:
        """Let the factors move the camera near a start `distance` metres from `target` (3,), which it faces.

        `heading` is the viewing direction in radians counterclockwise from +x. The ground is at z = 0.
        """
        x, y, z = np.asarray(target, float).tolist()
        pitch, min_height = np.radians(self.factors.pitch), 0.12 * distance
        ground_distance = distance * (np.cos(pitch) if pitch < 0 else max(np.cos(pitch), 0.8))
        height = max(z - distance * np.sin(pitch), min_height)
        center = x - ground_distance * np.cos(heading), y - ground_distance * np.sin(heading)
        heights = max(height - 0.2 * distance, min_height), height + 0.2 * distance
        self._set_region(STRAIGHT_ROUTE, center, (0.25 * distance,) * 2, heights, height, heading, distance)
        anchor = x - distance * np.cos(heading), y - distance * np.sin(heading), max(z, min_height)
        self.camera_region = replace(self.camera_region, anchor=anchor)

    def set_camera_path(self, positions: ArrayLike, targets: ArrayLike) -> None:
        """Move the camera through `positions`, facing `targets`; each is (3,) or (frames, 3).

        Of the camera's factors, only `focal_length`, `roll`, `motion_blur` and `defocus` then apply.
        """
        points = np.broadcast_to(self._check_track("positions", positions), (self.description.frames, 3))
        x, y, z = (self._check_track("targets", targets) - points).T
        yaw, pitch = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        *center, height = points[0].tolist()
        distance = float(np.linalg.norm([x[0], y[0], z[0]]))
        self._set_region(
            STRAIGHT_ROUTE, (center[0], center[1]), (0, 0), (height, height), height, yaw[0], distance
        )
        poses = make_camera_poses(points, yaw, pitch, np.radians(self.factors.roll))
        self.camera = Camera(poses, np.full(len(poses), self.factors.focal_length), self.description.aspect)

    def add_light(
        self, position: ArrayLike, power: float, color: ArrayLike = WHITE, radius: float = 0.1
    ) -> None:
        """Add a point light of `power` watts at `position`, (3,) or (frames, 3). `color` is linear RGB."""
        check_value("power", power, is_valid=0 <= power < np.inf, expected="0 or more watts")
        if (rgb_power := power * np.asarray(color, float) * 2**self.factors.exposure).any():
            self.point_lights.append(PointLight(self._check_track("position", position), rgb_power, radius))

    def add_environment(self, name: str, mesh: Mesh) -> None:
        """Add static geometry that is never culled, such as the ground or walls."""
        self._add_batch(name, [mesh], np.eye(4)[None], WHITE, is_environment=True)

    def add_object(self, name: str, mesh: Mesh, poses: ArrayLike, tint: ArrayLike = WHITE) -> None:
        """Add one object at `poses`: (4, 4) if it is static, else (frames, 4, 4)."""
        self._add_batch(name, [mesh], np.asarray(poses)[None], tint)

    def add_objects(
        self,
        name: str,
        meshes: Sequence[Mesh],
        poses: Array,
        tints: ArrayLike = WHITE,
        is_present: ArrayLike | None = None,
    ) -> None:
        """Add an object for each of `poses` (objects, [frames,] 4, 4), cycling through `meshes`.

        `is_present` (objects,) omits objects without renumbering the others; see `sample_actor_mask`.
        """
        self._add_batch(name, meshes, poses, tints, is_present)

    def scatter_objects(
        self, name: str, meshes: Sequence[Mesh], poses: Array, tints: ArrayLike = WHITE
    ) -> None:
        """Add static objects at `poses` (objects, 4, 4), except those in the camera's region."""
        region = self.check_camera_region()
        if len(poses):
            self._add_batch(name, meshes, poses, tints)
            batch = self._batches[-1]
            batch.is_present[:] = ~region.find_intersecting_boxes(batch.poses[:, 0], *batch.local_bounds)

    def sample_actor_mask(self, count: int) -> Array:
        """Sample which of `count` actors are present at `actor_density`. The first is, unless that is 0."""
        thresholds = self.rng.random(count)
        thresholds[:1] = 0
        return thresholds < self.factors.actor_density

    def call_after_camera(self, callback: Callable[[], object]) -> None:
        """Call `callback` once `camera` is animated. It may add objects, but must not draw from `rng`."""
        self._callbacks.append(callback)

    def check_camera_region(self) -> CameraRegion:
        """Return `camera_region`, or raise `LongflowError` if no camera method has been called yet."""
        if not hasattr(self, "camera_region"):
            raise LongflowError(
                "the camera is not set; expected an earlier call of set_camera_region, aim_camera or"
                " set_camera_path"
            )
        return self.camera_region

    def solve_camera(self) -> Camera:
        """Return the explicit camera path, or animate the camera within its region."""
        region = self.check_camera_region()
        if hasattr(self, "camera"):
            return self.camera
        return animate_camera(
            self.description, region, partial(cast_static_rays, self._batches), self._camera_rng
        )

    def finish_scene(self, camera: Camera) -> None:
        """Set `camera`, run the callbacks, and set `objects` to those that can affect the images."""
        self.camera = camera
        for callback in self._callbacks:
            callback()
        counts: Counter[str] = Counter()
        for batch in self._batches:
            indices = batch.find_visible_objects(
                camera, self.daylight.sun_direction, self.description.baseline
            )
            self.objects += [
                SceneObject(
                    batch.name,
                    counts[batch.name] + index,
                    batch.get_mesh(index),
                    batch.poses[index],
                    batch.tints[index],
                    batch.is_environment,
                )
                for index in indices.tolist()
            ]
            counts[batch.name] += len(batch.poses)

    def _set_region(
        self,
        route: Route,
        center: tuple[float, float],
        half_size: tuple[float, float],
        height_range: Range,
        height: float,
        heading: float,
        focus_distance: float,
    ) -> None:
        check_value("the subject distance", focus_distance, is_valid=focus_distance > 0, expected="positive")
        clearance = focus_distance / 25 + self.description.baseline
        self.camera_region = CameraRegion(
            route, center, half_size, height_range, height, heading, focus_distance, clearance
        )

    def _check_track(self, name: str, points: ArrayLike) -> Array:
        """Return `points` as (1 or frames, 3)."""
        track = np.atleast_2d(np.asarray(points, float))
        if track.shape not in ((1, 3), (self.description.frames, 3)) or not np.isfinite(track).all():
            raise LongflowError(
                f"{name} has the shape {np.shape(points)}; expected finite values of shape (3,) or"
                f" ({self.description.frames}, 3)"
            )
        return np.asarray(track)

    def _add_batch(
        self,
        name: str,
        meshes: Sequence[Mesh],
        poses: ArrayLike,
        tints: ArrayLike,
        is_present: ArrayLike | None = None,
        is_environment: bool = False,
    ) -> None:
        matrices = np.asarray(poses, float)
        if len(matrices) == 0:
            return
        for mesh in meshes:
            if not isinstance(mesh, Mesh):
                raise LongflowError(f"the mesh of {name!r} is a {type(mesh).__name__}; expected a Mesh")
        matrices = matrices[:, None] if matrices.ndim == 3 else matrices
        _check_poses(name, matrices, self.description.frames)
        count = len(matrices)
        mask = np.ones(count, bool) if is_present is None else np.array(is_present, bool)
        colors = np.broadcast_to(np.asarray(tints, float), (count, 3))
        self._batches.append(
            ObjectBatch(name, list(meshes), matrices, colors, mask, is_environment, is_present is not None)
        )


def _check_poses(name: str, poses: Array, frame_count: int) -> None:
    """Blender stores location, rotation and scale, so it would silently drop shear and reflection."""
    if poses.shape[1:] not in ((1, 4, 4), (frame_count, 4, 4)):
        raise LongflowError(
            f"each pose of {name!r} has the shape {poses.shape[1:]}; expected (4, 4) or ({frame_count}, 4, 4)"
        )
    axes = poses[..., :3, :3]
    scaled_volumes = np.linalg.norm(axes, axis=-2).prod(axis=-1)
    if not (np.isfinite(poses).all() and (np.linalg.det(axes) > (1 - 1e-5) * scaled_volumes).all()):
        raise LongflowError(
            f"a pose of {name!r} is not finite, or has shear, reflection or zero scale; expected a positive"
            " scale, then a rotation and a translation. Use mesh.apply_transform for other transforms"
        )
