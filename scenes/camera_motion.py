"""Camera animation that produces the described image speed, whatever the lens, the path and the scene.

Each frame's step is solved from the preceding frames alone, so a longer clip extends a shorter one.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.camera import SENSOR_WIDTH_MM, Camera, CameraRegion
from longflow.scenes.description import REFERENCE_WIDTH, SceneDescription
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_rotation, make_vectors
from longflow.scenes.type_aliases import Array

# Maps an origin (3,) and rays (n, 3) to hit distances (n,) in ray lengths; infinity for the sky.
RayCaster = Callable[[Array, Array], Array]

MAX_ROLL_CHANGE, MAX_PITCH_CHANGE, MAX_LOG_ZOOM = 0.22, 0.35, 0.35  # the angles are in radians
PROBE_INTERVAL = 0.12  # image widths of motion between depth probes
SKY_DEPTH = 1e8  # metres
_PROBE_GRID = np.stack(np.meshgrid(np.linspace(-0.9, 0.9, 10), np.linspace(-0.875, 0.875, 8)), -1).reshape(
    -1, 2
)
_EPSILON = 1e-4


def animate_camera(
    description: SceneDescription, region: CameraRegion, cast_rays: RayCaster, rng: np.random.Generator
) -> Camera:
    """Return a camera within `region` for which the static scene's median flow is the image speed."""
    factors, rig = description.factors, _CameraRig(description, region, rng)
    mean_speed = factors.image_speed / REFERENCE_WIDTH * min(description.aspect, 1)  # in longer image sides
    amplitude, frequency, phase = rng.uniform((0, 0.05, 0), (0.2, 0.35, 2 * np.pi))
    states, step, probed_motion = np.zeros((description.frames, 3)), None, -np.inf
    for index in range(description.frames - 1 if mean_speed else 0):
        state = states[index]
        if state[2] - probed_motion >= PROBE_INTERVAL:
            points, probed_motion = _probe_points(rig.compute_camera(state[None]), cast_rays), state[2]
        speed = mean_speed * (1 + amplitude * np.sin(frequency * index + phase))
        solved_step = _solve_step(rig, state, points, speed, factors.pan)
        step = solved_step if step is None else (step + solved_step) / 2  # hides the jump at each probe
        states[index + 1] = state + step
    return rig.compute_camera(states)


def make_camera_poses(positions: Array, yaw: ArrayLike, pitch: ArrayLike, roll: ArrayLike) -> Array:
    """Return camera-to-world poses (n, 4, 4). The angles are in radians, with `yaw` measured from +x."""
    level_poses = make_pose(positions, np.subtract(yaw, np.pi / 2))
    return np.asarray(level_poses @ make_rotation(0, np.add(pitch, np.pi / 2)) @ make_rotation(2, roll))


class _CameraRig:
    """Maps a state, which is (metres travelled, radians panned, image motion so far), to a camera."""

    def __init__(self, description: SceneDescription, region: CameraRegion, rng: np.random.Generator) -> None:
        self._description, self._region = description, region
        self._side, self._pan_sign = rng.choice([-1, 1], 2)
        self._shake_phases, shake_cycles = rng.uniform(0, 2 * np.pi, 3), rng.uniform(0.04, 0.16, 3)
        mean_speed = max(description.factors.image_speed / REFERENCE_WIDTH, 1e-6)
        self._shake_frequencies = 2 * np.pi * shake_cycles / mean_speed  # per image width of motion
        low, high = region.height_range
        self._amplitudes = np.maximum([*region.half_size, (high - low) / 2], 1e-6)
        height_sine = np.clip((region.start_height - (low + high) / 2) / self._amplitudes[2], -1, 1)
        self._start_phases = np.array([0, 0, np.arcsin(height_sine)])
        cosine, sine = np.cos(region.heading), np.sin(region.heading)
        sideways = self._side * np.array([-sine, cosine, 0])
        along_route = np.array([1, *rng.uniform(-1, 1, 2) * self._amplitudes[1:] / self._amplitudes[0]])
        directions: dict[str, ArrayLike] = {
            "track": along_route.clip(-0.3, 1),
            "handheld": along_route.clip(-0.3, 1),
            "forward": (cosine, sine, 0),
            "backward": (-cosine, -sine, 0),
            "sideways": sideways,
            "orbit": sideways,
            "vertical": (0, 0, -1 if height_sine > 0 else 1),
        }
        direction = np.asarray(directions.get(description.factors.camera_path, (0, 0, 0)))
        self._frequencies = direction / self._amplitudes
        # Each coordinate oscillates within the region. A longer step would alias the oscillation.
        self.max_travel_step = 0.4 / abs(self._frequencies).max() if direction.any() else 0.0

    def compute_camera(self, states: Array) -> Camera:
        """Return the camera with one frame for each of `states` (n, 3)."""
        region, factors = self._region, self._description.factors
        travel, rotation, motion = states.T
        sines = np.sin(self._start_phases + travel[:, None] * self._frequencies) - np.sin(self._start_phases)
        distance, offset, height = ((*region.center, region.start_height) + self._amplitudes * sines).T
        positions = region.route.compute_points(distance, offset, height)
        if factors.camera_path == "orbit":
            subject = region.start_position + make_circle_points(region.start_yaw, region.focus_distance)
            to_subject: Array = subject - positions
            yaw = np.arctan2(to_subject[:, 1], to_subject[:, 0])
        else:
            yaw = region.heading + distance / region.route.radius
        angles = make_vectors(
            yaw + self._pan_sign * rotation * np.sqrt(1 - factors.tilt**2),
            np.radians(factors.pitch) + _oscillate(rotation * factors.tilt, MAX_PITCH_CHANGE),
            np.radians(factors.roll) + _oscillate(motion * factors.roll_rate, MAX_ROLL_CHANGE),
        )
        if factors.camera_path == "handheld":
            shake = np.sin(motion[:, None] * self._shake_frequencies + self._shake_phases)
            shake_amplitudes = 0.45 * SENSOR_WIDTH_MM / factors.focal_length / self._shake_frequencies
            angles += shake_amplitudes * (shake - np.sin(self._shake_phases))
        focal_lengths = factors.focal_length * np.exp(_oscillate(motion * factors.zoom, MAX_LOG_ZOOM))
        return Camera(make_camera_poses(positions, *angles.T), focal_lengths, self._description.aspect)


def _oscillate(values: Array, amplitude: float) -> Array:
    """Bound `values` with a sine, which is the identity near 0."""
    return np.asarray(amplitude * np.sin(values / amplitude))


def _probe_points(camera: Camera, cast_rays: RayCaster) -> Array:
    """Return the world points (n, 3) that a grid of pixels shows in the first frame of `camera`."""
    rays = make_vectors(*(_PROBE_GRID * camera.half_fov_tangents[0]).T, -1) @ camera.poses[0, :3, :3].T
    depths = np.minimum(cast_rays(camera.positions[0], rays), SKY_DEPTH)
    return np.asarray(camera.positions[0] + rays * depths[:, None])


def _solve_step(rig: _CameraRig, state: Array, points: Array, speed: float, pan_fraction: float) -> Array:
    """Return the change (3,) of `state` that moves `points` by a median of `speed` image sides.

    Rotation supplies what translation cannot: the sky has no parallax, and the region is bounded.
    """
    camera = rig.compute_camera(state + np.vstack([np.zeros(3), np.diag([_EPSILON, _EPSILON, speed])]))
    local_points = (points - camera.positions[:, None]) @ camera.poses[:, :3, :3]
    depths = np.maximum(-local_points[..., 2:], 1e-3)
    pixels = local_points[..., :2] / depths * camera.focal_lengths[:, None, None] / SENSOR_WIDTH_MM
    travel_flow, rotation_flow = (pixels[1:3] - pixels[0]) / _EPSILON
    flow, travel = pixels[3] - pixels[0], 0.0  # from roll, zoom and shake
    if (is_surface := depths[0, :, 0] < SKY_DEPTH / 10).any():
        travel_speed = speed * np.sqrt(1 - pan_fraction**2)
        surface_flow = np.median(np.hypot(*travel_flow[is_surface].T)) + 1e-12
        median_depth = np.median(depths[0, is_surface])
        max_travel = min(3 * travel_speed / surface_flow, rig.max_travel_step, 0.3 * median_depth)
        travel = _find_scale(flow, travel_flow, travel_speed, max_travel)
    max_rotation = min(2.5 * speed / (np.median(np.hypot(*rotation_flow.T)) + 1e-12), 1.0)
    rotation = _find_scale(flow + travel * travel_flow, rotation_flow, 0.97 * speed, max_rotation)
    return np.array([travel, rotation, speed])


def _find_scale(base_flow: Array, unit_flow: Array, speed: float, max_scale: float) -> float:
    """Return the least scale up to `max_scale` that gives `base_flow + scale * unit_flow` that median."""
    scales = np.linspace(0, max_scale, 64)
    medians = np.median(np.linalg.norm(base_flow + scales[:, None, None] * unit_flow, axis=-1), axis=1)
    return float(scales[np.argmax(medians >= speed) if medians.max() >= speed else -1])
