"""People for close views: a skeleton with fingers, moved by a random periodic action. Each faces +x."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import make_ellipsoid, make_rods, make_tube, revolve_profile
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_rotation, make_vectors
from longflow.scenes.materials import BLACK, GLOSSY, MATTE, METAL, Material, sample_color, scale_color
from longflow.scenes.props.cloth import sample_fabric
from longflow.scenes.type_aliases import Array, Color

HIP_HEIGHT, THIGH_LENGTH, SHIN_LENGTH, UPPER_ARM_LENGTH, FOREARM_LENGTH = 0.93, 0.44, 0.42, 0.29, 0.26


@dataclass(frozen=True)
class _Action:
    """The mean and the amplitude of each joint's angle, in radians."""

    arm_swing: tuple[float, float]  # forwards
    arm_lift: tuple[float, float]  # sideways
    elbow: tuple[float, float]
    leg_swing: tuple[float, float]
    leg_lift: tuple[float, float]
    knee: tuple[float, float]
    twist: float  # amplitude of the torso
    side_phase: float  # between left and right


_ACTIONS = (
    _Action((1.0, 0.5), (0.25, 0.15), (1.2, -1.0), (0.2, 0.15), (0.15, 0.03), (0.4, 0.2), 0.5, np.pi),  # box
    _Action((0.1, 0.1), (1.5, 1.1), (0.3, 0.2), (0.1, 0.05), (0.25, 0.2), (0.25, 0.2), 0.05, 0),  # star jump
    _Action((0.4, 0.3), (2.1, 0.5), (0.7, 0.6), (0.05, 0.1), (0.08, 0.04), (0.15, 0.1), 0.2, 1.5),  # wave
    _Action((0.8, 0.9), (0.8, 0.6), (0.9, 0.7), (0.3, 0.45), (0.2, 0.15), (0.6, 0.5), 0.6, 2.2),  # dance
    _Action((0.4, 0.6), (0.7, 0.3), (1.0, 0.5), (0.55, -0.8), (0.1, 0.1), (0.6, 0.55), 0.35, np.pi),  # kick
    _Action((1.5, 1.1), (0.3, 0.2), (0.7, 0.6), (0.15, 0.2), (0.12, 0.02), (0.3, 0.2), 0.55, 0.8),  # throw
    _Action((0.5, 0.3), (0.25, 0.1), (1.4, 0.5), (0.05, 0.03), (0.08, 0), (0.15, 0.1), 0.1, np.pi),  # juggle
    _Action((0.1, 0.9), (0.15, 0.05), (1.4, 0.3), (0.25, -0.7), (0.03, 0), (0.9, 0.7), 0.2, np.pi),  # run
)


@dataclass(frozen=True)
class _Appearance:
    skin_color: Color
    shirt: Material
    trousers: Material
    girth: float
    has_sleeves: bool
    has_long_trousers: bool


def make_figure(builder: SceneBuilder) -> Mesh:
    """Make a person of random build, clothes and action, standing on the origin, 1.4 to 1.9 m tall."""
    rng = builder.rng
    action = builder.sample_option(*_ACTIONS)
    plain_shirt = builder.sample_material("mottle", 0.3, sample_color(rng, (0, 0.9), (0.15, 1)))
    appearance = _Appearance(
        skin_color=scale_color((0.93, 0.72, 0.6), rng.uniform(0.35, 1)),
        shirt=builder.sample_option(plain_shirt, sample_fabric(builder, rng.uniform(0.25, 0.7))),
        trousers=builder.sample_material("mottle", 0.3, sample_color(rng, (0, 0.6), (0.15, 0.8))),
        girth=rng.uniform(0.85, 1.3),
        has_sleeves=rng.random() < 0.5,
        has_long_trousers=rng.random() < 0.7,
    )
    wave = np.sin(SHAPE_KEY_PHASES)
    pelvis = make_pose(make_vectors(0, 0.03 * wave, HIP_HEIGHT - 0.02 + 0.03 * np.cos(2 * SHAPE_KEY_PHASES)))
    lean = rng.uniform(0, 0.25) + rng.uniform(0, 0.15) * np.cos(SHAPE_KEY_PHASES)
    chest = pelvis @ make_rotation(2, action.twist * wave) @ make_rotation(1, lean)
    head = chest @ make_pose((0.01, 0, 0.7), rng.uniform(-0.5, 0.5) - 0.6 * action.twist * wave)
    torso_profile = [(0, -0.02), (0.115, 0.02), (0.105, 0.2), (0.13, 0.42), (0.115, 0.52), (0.03, 0.57)]
    torso = revolve_profile(torso_profile, appearance.shirt, segments=6 + 4 * builder.detail_level)
    girth = appearance.girth
    hips = make_ellipsoid((0.24 * girth, 0.33 * girth**0.5, 0.24), appearance.trousers, segments=10)
    parts = [
        torso.apply_transform(chest @ np.diag([girth, 1.45 * girth**0.5, 1, 1])),
        hips.apply_transform(pelvis),
        _make_head(builder, appearance.skin_color).apply_transform(head),
    ]
    for side in (1, -1):
        phases = SHAPE_KEY_PHASES + (side < 0) * action.side_phase
        parts += _make_arm(builder, appearance, action, chest, side, phases)
        parts += _make_leg(builder, appearance, action, pelvis, side, phases)
    return merge_meshes(*parts).apply_transform(make_pose(scale=rng.uniform(0.82, 1.08)))


def _sample_angles(builder: SceneBuilder, joint: tuple[float, float], phases: Array) -> Array:
    """Return a joint's angles (keys,), with random variation of its mean, amplitude and phase."""
    mean_scale, amplitude_scale, delay = builder.rng.uniform((0.8, 0.7, -0.3), (1.15, 1.1, 0.3))
    return np.asarray(mean_scale * joint[0] + amplitude_scale * joint[1] * np.sin(phases + delay))


def _make_bone(
    builder: SceneBuilder, length: float, radii: ArrayLike, material: Material, color: Color = (1, 1, 1)
) -> Mesh:
    """Make a capsule from the origin down -z, with `radii` at its top and its bottom."""
    top, bottom = np.asarray(radii).tolist()
    profile = [
        (0, -length - bottom),
        (bottom, -length - 0.2 * bottom),
        (top, -0.3 * length),
        (0.9 * top, 0.3 * top),
        (0, top),
    ]
    segments = (2 if top < 0.02 else 5) + 3 * builder.detail_level
    return revolve_profile(profile, material, color, segments)


def _make_head(builder: SceneBuilder, skin_color: Color) -> Mesh:
    rng, segments = builder.rng, 8 + 4 * builder.detail_level
    hair_color = sample_color(rng, (0.1, 0.7), (0.08, 0.75), (0.03, 0.12))
    hair_length = builder.sample_option(0.19, 0.2, 0.3)
    hair = make_ellipsoid((0.21, 0.19, hair_length), MATTE, hair_color, segments=segments)
    eye = make_ellipsoid((0.02, 0.028, 0.016), GLOSSY, BLACK, segments=6)
    mouth = make_ellipsoid((0.02, 0.055, 0.014), MATTE, (0.5, 0.2, 0.2), segments=6)
    parts = [
        make_ellipsoid((0.195, 0.16, 0.24), MATTE, skin_color, 0.9, segments),
        make_ellipsoid((0.04, 0.03, 0.05), MATTE, skin_color, segments=6).apply_translation(0.097, 0, -0.01),
        _make_bone(builder, 0.16, (0.047, 0.047), MATTE, skin_color),
        hair.apply_translation(-0.025, 0, 0.14 - hair_length / 2),
        mouth.apply_translation(0.079, 0, -0.058),
        *(eye.apply_translation(0.084, 0.033 * side, 0.018) for side in (-1, 1)),
    ]
    hat_color = sample_color(rng)
    if rng.random() < 0.25:
        parts.append(revolve_profile([(0.17, 0.06), (0.11, 0.08), (0.1, 0.16), (0, 0.17)], MATTE, hat_color))
    return merge_meshes(*parts)


def _make_arm(
    builder: SceneBuilder, appearance: _Appearance, action: _Action, chest: Array, side: int, phases: Array
) -> list[Mesh]:
    girth, skin_color = appearance.girth, appearance.skin_color
    shoulder = (
        chest
        @ make_pose((0, 0.19 * side * girth**0.5, 0.49))
        @ make_rotation(0, side * _sample_angles(builder, action.arm_lift, phases))
        @ make_rotation(1, -_sample_angles(builder, action.arm_swing, phases))
    )
    elbow = _bend_joint(shoulder, UPPER_ARM_LENGTH, -_sample_angles(builder, action.elbow, phases))
    wrist = _bend_joint(elbow, FOREARM_LENGTH, _sample_angles(builder, (0, 0.4), phases + 1))
    wrist = wrist @ make_rotation(2, side * _sample_angles(builder, (0.8, 0.5), phases + 2))
    sleeve = (appearance.shirt, (1, 1, 1)) if appearance.has_sleeves else (MATTE, skin_color)
    upper_arm = _make_bone(builder, UPPER_ARM_LENGTH, girth * np.array([0.054, 0.043]), appearance.shirt)
    forearm = _make_bone(builder, FOREARM_LENGTH, girth * np.array([0.042, 0.027]), *sleeve)
    palm = make_ellipsoid((0.035, 0.088, 0.11), MATTE, skin_color, 0.6, 8).apply_translation(0, 0, -0.055)
    parts = [upper_arm.apply_transform(shoulder), forearm.apply_transform(elbow), palm.apply_transform(wrist)]
    phalanx = _make_bone(builder, 0.042, (0.0105, 0.009), MATTE, skin_color)
    curl = _sample_angles(builder, builder.sample_option((0.15, 0.15), (0.6, 0.55)), phases + 0.7)
    for y, z, spread in (
        (-0.033, -0.1, -0.3),
        (-0.011, -0.105, -0.1),
        (0.011, -0.105, 0.1),
        (0.033, -0.1, 0.25),
        (0.04, -0.04, 0.9),
    ):
        knuckle = _bend_joint(wrist @ make_pose((0, side * y, z)) @ make_rotation(0, side * spread), 0, -curl)
        parts += [
            phalanx.apply_transform(knuckle),
            phalanx.apply_transform(_bend_joint(knuckle, 0.042, -curl)),
        ]
    item = _make_held_item(builder)
    return [*parts, item.apply_transform(wrist)] if builder.rng.random() < 0.22 else parts


def _make_held_item(builder: SceneBuilder) -> Mesh:
    """Make a staff, a blade or a racket, in wrist coordinates."""
    color = sample_color(builder.rng)
    hoop = make_circle_points(np.linspace(0, 2 * np.pi, 13), 0.12) @ np.eye(3)[[2, 1, 0]] + (0.02, 0, -0.38)
    return builder.sample_option(
        make_rods((0.02, -0.55, -0.09), (0.02, 0.55, -0.09), 0.011, MATTE, color),
        make_rods((0.02, -0.08, -0.05), (0.02, 0.5, -0.4), 0.009, METAL),
        merge_meshes(
            make_tube(hoop, 0.009, GLOSSY, color, 4),
            make_rods((0.02, 0, -0.05), (0.02, 0, -0.26), 0.01, MATTE),
        ),
    )


def _make_leg(
    builder: SceneBuilder, appearance: _Appearance, action: _Action, pelvis: Array, side: int, phases: Array
) -> list[Mesh]:
    girth = appearance.girth
    hip = (
        pelvis
        @ make_pose((0, 0.085 * side, 0))
        @ make_rotation(0, side * _sample_angles(builder, action.leg_lift, phases))
        @ make_rotation(1, -_sample_angles(builder, action.leg_swing, phases))
    )
    knee = _bend_joint(hip, THIGH_LENGTH, _sample_angles(builder, action.knee, phases - 1.3))
    cover = (
        (appearance.trousers, (1, 1, 1)) if appearance.has_long_trousers else (MATTE, appearance.skin_color)
    )
    thigh = _make_bone(builder, THIGH_LENGTH, girth * np.array([0.082, 0.058]), appearance.trousers)
    shin = _make_bone(builder, SHIN_LENGTH, girth * np.array([0.058, 0.038]), *cover)
    shoe = make_ellipsoid((0.26, 0.1, 0.09), MATTE, scale_color(appearance.skin_color, 0.3), 0.7, 8)
    shoe = shoe.apply_translation(0.06, 0, -SHIN_LENGTH - 0.02)
    return [thigh.apply_transform(hip), shin.apply_transform(knee), shoe.apply_transform(knee)]


def _bend_joint(parent: Array, bone_length: float, angles: Array) -> Array:
    """Return the poses (keys, 4, 4) at the end of the `parent` bone, rotated by `angles` about y."""
    return np.asarray(parent @ make_pose((0, 0, -bone_length)) @ make_rotation(1, angles))
