"""Step simulations to a frame. Cloth, particles and simulation nodes are wrong if frames are skipped."""

from typing import Any

import bpy

SIMULATION_MODIFIER_TYPES = {"CLOTH", "SOFT_BODY", "PARTICLE_SYSTEM", "DYNAMIC_PAINT", "FLUID"}


class SimulationStepper:
    """Sets the current frame of `scene`, evaluating the intermediate frames if it has simulations."""

    def __init__(self, scene: Any, last_frame: int) -> None:
        self._scene = scene
        self._next_frame = _find_simulation_start(scene)
        if self._next_frame is not None:
            # Particles are cached only within the scene's range; a step beyond it alters the last frame.
            scene.frame_end = max(scene.frame_end, last_frame + 1)
            _match_viewport_to_render(scene)

    def seek_frame(self, frame: int) -> None:
        """Simulate up to the scene frame number `frame`, and make it current."""
        scene = self._scene
        if self._next_frame is not None:
            last_frame = frame + 1 if scene.render.use_motion_blur else frame  # the shutter closes later
            for simulated_frame in range(min(self._next_frame, frame), last_frame + 1):
                scene.frame_set(simulated_frame)
                bpy.context.evaluated_depsgraph_get()  # only the active depsgraph writes the caches
            self._next_frame = max(self._next_frame, last_frame + 1)
        scene.frame_set(frame)


def _find_simulation_start(scene: Any) -> int | None:
    start_frames = []
    if scene.rigidbody_world:
        start_frames.append(scene.rigidbody_world.point_cache.frame_start)
    if any(node.type == "SIMULATION_OUTPUT" for tree in bpy.data.node_groups for node in tree.nodes):
        start_frames.append(scene.frame_start)
    for obj in bpy.data.objects:
        for modifier in obj.modifiers:
            if modifier.type == "PARTICLE_SYSTEM":
                start_frames.append(min(1, int(modifier.particle_system.settings.frame_start)))
            elif modifier.type in SIMULATION_MODIFIER_TYPES:
                start_frames.append(getattr(modifier, "point_cache", scene).frame_start)
    return min([*start_frames, scene.frame_start]) if start_frames else None


def _match_viewport_to_render(scene: Any) -> None:
    """Copy render settings to the viewport, which runs the simulation; the render only reads its cache."""
    for datablock in [*bpy.data.objects, *bpy.data.collections]:
        if not datablock.hide_render:
            datablock.hide_viewport = False
    for obj in bpy.data.objects:
        for modifier in obj.modifiers:
            modifier.show_viewport = modifier.show_render
            if modifier.type in ("SUBSURF", "MULTIRES"):
                modifier.levels = modifier.render_levels
    for particle_settings in bpy.data.particles:
        particle_settings.display_percentage = 100
    scene.render.simplify_subdivision = scene.render.simplify_subdivision_render
