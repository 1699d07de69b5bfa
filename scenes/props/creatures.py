"""Articulated and deforming bodies. Each faces +x, and its shape keys cover one gait cycle."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import make_ellipsoid, make_surface, make_tube, smooth_polyline
from longflow.scenes.geometry.transforms import make_pose, make_rotation, make_vectors
from longflow.scenes.materials import BLACK, GLOSSY, MATTE, Material, sample_color, scale_color
from longflow.scenes.type_aliases import Array, Color

STRIDE_LENGTH = 1.6  # distance per gait cycle, in leg lengths
_PHASES = SHAPE_KEY_PHASES[:, None]
_SIDES = ((1, 0.0), (-1, np.pi))  # the sign of y and the gait phase offset, for left and right


@dataclass(frozen=True)
class Species:
    """The proportions, in metres, and skin texture of a quadruped."""

    leg_length: float
    body_length: float
    body_radius: float
    neck_length: float
    horn_length: float
    pattern: str
    colors: tuple[Color, Color]


SPECIES = (
    Species(1.0, 1.35, 0.34, 0.6, 0, "bands", ((0.93, 0.9, 0.84), (0.14, 0.12, 0.12))),
    Species(2.1, 1.5, 0.45, 2.0, 0.18, "spots", ((0.9, 0.78, 0.56), (0.56, 0.32, 0.14))),
    Species(0.85, 0.95, 0.22, 0.48, 0.6, "mottle", ((0.8, 0.56, 0.32), (0.62, 0.38, 0.2))),
    Species(1.0, 1.6, 0.48, 0.3, 0.35, "turf", ((0.42, 0.32, 0.25), (0.24, 0.19, 0.17))),
    Species(1.15, 1.45, 0.35, 0.7, 0, "spots", ((0.5, 0.28, 0.16), (0.92, 0.88, 0.82))),
)


def sample_species(builder: SceneBuilder) -> Species:
    """Sample one of `SPECIES`, with varied proportions and, half of the time, another coat."""
    rng, species = builder.rng, builder.sample_option(*SPECIES)
    leg_scale, body_scale, radius_scale, neck_scale = rng.uniform(0.8, 1.15, 4)
    colors = (
        sample_color(rng, (0, 0.7), (0.2, 0.95), (0.02, 0.13)),
        sample_color(rng, (0, 0.5), (0.1, 0.95), (0.02, 0.13)),
    )
    return replace(
        species,
        leg_length=species.leg_length * leg_scale,
        body_length=species.body_length * body_scale,
        body_radius=species.body_radius * radius_scale,
        neck_length=species.neck_length * neck_scale,
        colors=builder.sample_option(species.colors, colors),
    )


def make_person(builder: SceneBuilder, clothing_material: Material) -> Mesh:
    """Make a walking person, about 1.75 m tall, for distant views. `figures.make_figure` has more detail."""
    rng = builder.rng
    skin_color = scale_color((0.9, 0.7, 0.58), rng.uniform(0.45, 1))
    coat_color = sample_color(rng, (0.1, 0.8), (0.4, 1))
    trouser_color = sample_color(rng, (0.1, 0.5), (0.2, 0.5), (0.55, 0.7))
    hair_color = sample_color(rng, (0.3, 0.6), (0.1, 0.5), (0.05, 0.1))
    spine = make_vectors(0, 0, [0.8, 0.84, 1.1, 1.4, 1.48, 1.5])
    torso = _make_skin(builder, spine, [0.02, 0.135, 0.11, 0.14, 0.11, 0.03], clothing_material, 1.5)
    head = make_ellipsoid((0.19, 0.16, 0.25), MATTE, skin_color, segments=4 + 4 * builder.detail_level)
    hair = make_ellipsoid((0.2, 0.18, 0.2), MATTE, hair_color, segments=10)
    shoe = make_ellipsoid((0.26, 0.1, 0.1), MATTE, BLACK, segments=6).apply_translation(0.05, 0, 0)
    hand = make_ellipsoid((0.08, 0.06, 0.12), MATTE, skin_color, segments=6)
    parts = [
        torso.multiply_colors(coat_color),
        head.apply_translation(0.015, 0, 1.61),
        hair.apply_translation(-0.01, 0, 1.66),
    ]
    for side, phase_offset in _SIDES:
        hip_angle, knee_angle = _compute_gait_angles(phase_offset, 0.4)
        leg_angles = np.hstack([hip_angle + 0.1, hip_angle - knee_angle + 0.1])
        arm_angles = np.hstack([-0.8 * hip_angle, 0.4 - hip_angle])
        leg = _compute_joints((0, 0.09 * side, 0.93), (0.45, 0.42), leg_angles)
        arm = _compute_joints((0, 0.22 * side, 1.44), (0.3, 0.27), arm_angles)
        parts += [
            _make_skin(builder, leg, [0.1, 0.07, 0.05], clothing_material).multiply_colors(trouser_color),
            _make_skin(builder, arm, [0.055, 0.05, 0.036], clothing_material).multiply_colors(coat_color),
            shoe.apply_transform(make_pose(leg[:, -1])),
            hand.apply_transform(make_pose(arm[:, -1])),
        ]
    body_poses = make_pose(make_vectors(0, 0, 0.015 * np.cos(2 * SHAPE_KEY_PHASES)))
    return merge_meshes(*parts).apply_transform(body_poses)


def make_quadruped(builder: SceneBuilder, species: Species, material: Material, swing: float = 0.42) -> Mesh:
    """Make a running animal with the proportions of `species`, whose legs swing by `swing` radians."""
    leg_length, half_length, radius = species.leg_length, species.body_length / 2, species.body_radius
    spine_height, head_length, neck_length = (
        leg_length + 0.25 * radius,
        0.2 + 0.9 * radius,
        species.neck_length,
    )
    spine = make_vectors(
        half_length * np.array([-1.12, -1.08, -0.65, 0, 0.65, 1.05, 1.12]),
        0,
        spine_height + radius * np.array([2, 2, 1, -1, 1, 2, 2]) / 12,
    )
    nod_angle = 0.07 * np.sin(2 * _PHASES)
    neck = _compute_joints(
        (0.7 * half_length, 0, spine_height),
        (
            0.5 * neck_length + 0.2,
            0.5 * neck_length,
            0.12 * head_length,
            0.45 * head_length,
            0.45 * head_length,
            0.01,
        ),
        nod_angle + np.array([2.2 + 0.15 * neck_length, 2.6, 1.9, 1.0, 0.95, 0.95]),
    )
    tail = _compute_joints(
        (-1.05 * half_length, 0, spine_height + 0.5 * radius),
        (0.2, 0.3 * leg_length, 0.3 * leg_length),
        3 * nod_angle * (0, 1, 2) - (1.3, 0.6, 0.4),
    )
    parts = [
        _make_skin(
            builder, spine, radius * np.array([0.02, 0.65, 1.02, 1, 1.08, 0.65, 0.02]), material, 0.82
        ),
        _make_skin(
            builder, neck, radius * np.array([0.8, 0.48, 0.34, 0.42, 0.36, 0.22, 0.01]), material, 0.72
        ),
        make_tube(tail, [0.035, 0.025, 0.05, 0.01], MATTE, species.colors[1], 4),
    ]
    hoof = make_ellipsoid(radius * np.array([0.36, 0.28, 0.3]), MATTE, BLACK, 0.6, 6)
    eye = make_ellipsoid((0.05,) * 3, GLOSSY, BLACK, segments=6)
    for side, phase_offset in _SIDES:
        for relative_x, phase_delay, rest_angles in ((0.7, 0, (0, 0, 0)), (-0.7, 2.2, (0.25, -0.4, 0.05))):
            hip_angle, knee_angle = _compute_gait_angles(phase_offset + phase_delay, swing)
            angles = [
                0.7 * hip_angle,
                hip_angle + 0.3 * knee_angle * relative_x,
                hip_angle - knee_angle * (0.3 + relative_x),
            ]
            leg = _compute_joints(
                (relative_x * half_length, 0.42 * radius * side, spine_height),
                spine_height * np.array([0.36, 0.29, 0.37]),
                np.hstack(angles) + rest_angles,
            )
            parts += [
                _make_skin(builder, leg, radius * np.array([0.62, 0.3, 0.14, 0.11]), material, 0.7),
                hoof.apply_transform(make_pose(leg[:, -1])),
            ]
        unit_path = make_vectors([0, -0.25, -0.6], side * np.array([0.1, 0.25, 0.3]), [0, 0.6, 1])
        ear_path = unit_path * (0.1, 0.45, 0.2) + (-0.05, 0, 0.2 * radius)
        head_parts = [
            make_tube(ear_path, [0.02, 0.045, 0.005], material, segments=4),
            eye.apply_translation(0.15 * head_length, 0.26 * radius * side, -0.02),
        ]
        if species.horn_length:
            horn_path = unit_path * species.horn_length + (0, 0, 0.25 * radius)
            head_parts.append(make_tube(horn_path, [0.035, 0.025, 0.005], MATTE, (0.25, 0.2, 0.16), 4))
        parts.append(merge_meshes(*head_parts).apply_transform(make_pose(neck[:, 3])))
    body_poses = make_pose(make_vectors(0, 0, 0.03 * leg_length * np.cos(2 * SHAPE_KEY_PHASES)))
    return merge_meshes(*parts).apply_transform(
        body_poses @ make_rotation(1, 0.03 * np.sin(SHAPE_KEY_PHASES))
    )


def make_winged_animal(material: Material, chord: float = 0.2, flap_amplitude: float = 0.3) -> Mesh:
    """Make a bird with a wingspan of 1 m or, with a large wing `chord`, a ray."""
    span = np.linspace(-1, 1, 13)[:, None]
    z = flap_amplitude * abs(span) ** 1.4 * np.sin(SHAPE_KEY_PHASES[:, None, None] - 1.2 * abs(span))
    x = chord * (1.03 - abs(span) ** (0.4 / chord)) * np.array([0.5, 0.1, -0.5]) - 0.12 * span**2
    spine = make_vectors([-0.42, -0.2, 0, 0.17, 0.24, 0.32], 0, 0)
    body = make_tube(spine, [0.004, 0.025, 0.055, 0.035, 0.035, 0.002], material, y_scale=1 + 2 * chord)
    return merge_meshes(make_surface(make_vectors(x, span / 2, z), material), body)


def make_fish(builder: SceneBuilder, material: Material, height: float) -> Mesh:
    """Make a swimming fish, 1 m long and `height` metres high."""

    def apply_undulation(x: Array, y: ArrayLike, z: ArrayLike) -> Array:
        phases = SHAPE_KEY_PHASES.reshape(-1, *[1] * x.ndim)
        return make_vectors(x, 0.11 * (0.55 - x) ** 2 * np.sin(5 * x + phases) + np.asarray(y), z)

    profile = smooth_polyline(
        [(-0.36, 0.12), (-0.2, 0.45), (0.1, 1.1), (0.4, 0.7), (0.5, 0.02)], min(builder.detail_level, 2)
    )
    x, radius = profile[:, :1], profile[:, 1:] * height / 2
    angle = np.linspace(0, 2 * np.pi, 3 + 3 * builder.detail_level, endpoint=False)
    body = apply_undulation(x + 0 * angle, 0.38 * radius * np.sin(angle), radius * np.cos(angle))
    tail = apply_undulation(
        np.array([[-0.33] * 3, [-0.58, -0.47, -0.58]]), 0, np.array([[0.02], [0.17]]) * (-1, 0, 1)
    )
    fins = apply_undulation(
        np.array([[-0.15], [-0.1], [0.25]]) - (0.08, 0, 0.08),
        0,
        np.array([[0.4], [0.7], [0.45]]) * height * (-0.85, 0, 1),
    )
    eye = make_ellipsoid((0.05, 0.03, 0.05), GLOSSY, BLACK, segments=6)
    return merge_meshes(
        make_surface(body, material, closed=True),
        make_surface(tail, material),
        make_surface(fins, material, (0.8, 0.8, 0.6)),
        *(eye.apply_translation(0.37, 0.125 * height * side, 0.02) for side in (-1, 1)),
    )


def _make_skin(
    builder: SceneBuilder, joints: ArrayLike, radii: ArrayLike, material: Material, y_scale: float = 1.0
) -> Mesh:
    """Make a smooth tube with `radii` (n,) around `joints` ([keys,] n, 3)."""
    iterations = min(builder.detail_level, 2)
    path, path_radii = (
        smooth_polyline(joints, iterations),
        smooth_polyline(np.reshape(radii, (-1, 1)), iterations),
    )
    return make_tube(path, path_radii, material, segments=3 + 3 * builder.detail_level, y_scale=y_scale)


def _compute_joints(root: ArrayLike, bone_lengths: ArrayLike, angles: Array) -> Array:
    """Return the joints (keys, n + 1, 3) of a bone chain whose `angles` (keys, n) run from -z towards +x."""
    bones = make_vectors(np.sin(angles), 0, -np.cos(angles)) * np.reshape(bone_lengths, (-1, 1))
    return np.asarray(root + np.pad(bones.cumsum(axis=1), ((0, 0), (1, 0), (0, 0))))


def _compute_gait_angles(phase_offset: float, amplitude: float) -> tuple[Array, Array]:
    """Return the hip and knee angles (keys, 1). The knee angle peaks while the leg swings forward."""
    phases = _PHASES + phase_offset
    return amplitude * np.sin(phases), amplitude * (1 + np.cos(phases + 0.5))
