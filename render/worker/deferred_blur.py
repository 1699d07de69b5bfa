"""Render a procedural scene without blur, and describe its blur for `postprocess.blur`."""

from typing import Any

from mathutils import Matrix, Quaternion

from longflow.render.protocol import BlurSettings, CameraState
from longflow.render.worker.camera_export import TO_OPENCV_AXES
from longflow.render.worker.overrides import find_fcurves


class DeferredBlur:
    """Turns off the motion blur and depth of field of `scene`, whose camera has only keyframes."""

    def __init__(self, scene: Any, view_layer: Any) -> None:
        render, self._camera = scene.render, scene.camera
        self._shutter = render.motion_blur_shutter if render.use_motion_blur else 0.0
        self._is_defocused = self._camera.data.dof.use_dof
        view_layer.use_pass_vector = self._shutter > 0
        render.use_motion_blur = self._camera.data.dof.use_dof = False

    def get_settings(self, frame_number: int, state: CameraState) -> BlurSettings | None:
        """Return the blur of the current frame, whose camera is `state`, or None if it has none."""
        if not (self._shutter or self._is_defocused):
            return None
        lens, dof, intrinsics = self._camera.data.lens, self._camera.data.dof, Matrix(state["intrinsics"])
        radius = lens * 1e-3 / (2 * dof.aperture_fstop) if self._is_defocused else 0.0
        to_world = Matrix(state["camera_to_world"]).to_3x3() @ intrinsics.inverted()
        homographies = []
        for time in (frame_number - self._shutter / 2, frame_number + self._shutter / 2):
            quaternion = _evaluate_property(self._camera, "rotation_quaternion", time)
            axes = Quaternion(quaternion).normalized().to_matrix() @ TO_OPENCV_AXES
            zoom = _evaluate_property(self._camera.data, "lens", time)[0] / lens
            homography = intrinsics @ Matrix.Diagonal((zoom, zoom, 1)) @ axes.transposed() @ to_world
            homographies.append([list(row) for row in homography])
        return BlurSettings(
            shutter=self._shutter,
            aperture=radius * intrinsics[0][0],
            focus_distance=dof.focus_distance,
            sky_homographies=homographies,
        )


def _evaluate_property(owner: Any, name: str, time: float) -> list[float]:
    value = getattr(owner, name)
    components = [value] if isinstance(value, float) else list(value)
    for fcurve in find_fcurves(owner, name):
        components[fcurve.array_index] = fcurve.evaluate(time)
    return components
