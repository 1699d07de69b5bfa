"""Export a Blender camera as OpenCV intrinsics and a rigid pose."""

from typing import Any

from mathutils import Matrix

from longflow.errors import LongflowError
from longflow.render.protocol import CameraState

TO_OPENCV_AXES = Matrix.Diagonal((1, -1, -1))
RIGIDITY_TOLERANCE = 1e-6  # the cosine between two axes, which float32 rounding stays below
MIN_AXES_VOLUME = 1e-3


def read_camera_state(camera: Any, scene: Any) -> CameraState:
    """Return the state of the evaluated object `camera`. Shear and mirroring go into the intrinsics."""
    is_orthographic = camera.data.type == "ORTHO"
    intrinsics = _compute_intrinsics(camera, scene)
    # Cycles normalizes the axes, but keeps the shear from a scaled parent, and a negative scale.
    axes = camera.matrix_world.to_3x3().normalized() @ TO_OPENCV_AXES
    x, y, z = axes.col
    is_rigid = axes.determinant() > 0.5 and max(map(abs, (x @ y, x @ z, y @ z))) < RIGIDITY_TOLERANCE
    rotation, depth_scale = axes, 1.0
    if not is_rigid:
        _validate_axes(camera, axes)
        # A QR decomposition. It keeps the x axis, along which Blender offsets the right eye.
        forward = x.cross(y).normalized() * (1 if axes.determinant() > 0 else -1)
        rotation = Matrix((x, forward.cross(x), forward)).transposed()
        depth_scale = forward @ z
        matrix = Matrix(intrinsics) @ axes.inverted() @ rotation * depth_scale
        intrinsics = [list(matrix[0]), [0, *matrix[1][1:]], [0, 0, 1]]
    pose = rotation.to_4x4()
    pose.translation = camera.matrix_world.translation
    state = CameraState(
        name=camera.name_full,
        orthographic=is_orthographic,
        intrinsics=intrinsics,
        camera_to_world=[list(row) for row in pose],
        clip=(camera.data.clip_start * depth_scale, camera.data.clip_end * depth_scale),
    )
    if not is_rigid:
        state["depth_scale"] = depth_scale
    return state


def _compute_intrinsics(camera: Any, scene: Any) -> list[list[float]]:
    """Derive the intrinsics from `view_frame`, which includes sensor fit, shift and pixel aspect ratio."""
    corners = camera.data.view_frame(scene=scene)
    depth = 1 if camera.data.type == "ORTHO" else -corners[0].z
    xs, ys = [corner.x / depth for corner in corners], [-corner.y / depth for corner in corners]
    focal_x = scene.render.resolution_x / (max(xs) - min(xs))
    focal_y = scene.render.resolution_y / (max(ys) - min(ys))
    return [[focal_x, 0, -min(xs) * focal_x - 0.5], [0, focal_y, -min(ys) * focal_y - 0.5], [0, 0, 1]]


def _validate_axes(camera: Any, axes: Any) -> None:
    x, y, z = axes.col
    if abs(axes.determinant()) < MIN_AXES_VOLUME:
        problem = f"The axes of camera {camera.name!r} are degenerate (determinant {axes.determinant():.2g})"
    elif camera.data.type == "ORTHO" and max(abs(x @ z), abs(y @ z)) > 10 * RIGIDITY_TOLERANCE:
        problem = f"The orthographic camera {camera.name!r} is sheared along its view direction"
    else:
        return
    raise LongflowError(f"{problem}. Give the camera and its parents a uniform, nonzero scale.")
