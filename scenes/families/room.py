"""The room family: a furnished room with plain walls, patterns, a glossy floor and people."""

from dataclasses import replace

import numpy as np

from longflow.scenes.api import (
    MATTE,
    WEATHERED,
    Material,
    Mesh,
    Route,
    SceneBuilder,
    add_flying_objects,
    add_small_objects,
    make_boxes,
    make_circle_points,
    make_pose,
    make_rods,
    make_vectors,
    merge_meshes,
    sample_color,
    scale_color,
)
from longflow.scenes.props import cloth, creatures, figures, furniture, plants, small_objects
from longflow.scenes.type_aliases import Array

# In metres.
ROOM_HEIGHT = 2.9
WINDOW_BOTTOM, WINDOW_TOP, WINDOW_WIDTH = 0.75, 2.45, 1.5
FURNITURE_X = (-1.9, 0, 1.9)  # positions along each wall
WINDOW_X = FURNITURE_X[::2]
CENTER_Y = 0.9  # of the table; the camera has the aisle on the -y side
# The furniture along the walls of a living room, a library, a dining room and a nearly empty room.
WALL_ITEMS = (
    ("bookcase", "cabinet", "sofa", "sofa", "chair"),
    ("bookcase", "bookcase", "bookcase", "chair"),
    ("cabinet", "cabinet", "chair", "none"),
    ("none", "none", "none", "chair", "sofa"),
)


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, a light, the room, furniture, people and balloons to `builder`."""
    rng = builder.rng
    half_width, heading = rng.uniform(3.1, 4.5), np.pi / 2 + rng.uniform(-1.1, 1.1)
    center = (rng.uniform(-0.4, 0.4) - 0.6 * np.cos(heading), 1.75 - half_width)
    builder.set_camera_region((2 * half_width - 4.2, 0.9), (0.7, 2.3), 3.5, heading, center)
    builder.visibility_distance, builder.is_outdoors = 400, False
    builder.ambient_intensity = 0.36 / builder.daylight.brightness**0.5
    light_color = builder.sample_option((1, 0.7, 0.42), (1, 0.88, 0.72), (1, 0.88, 0.72), (0.88, 0.95, 1))
    light_position = make_circle_points(rng.uniform(0, 7), rng.uniform(1.2, 2), 2.2)
    builder.add_light(light_position, rng.uniform(40, 55) * half_width, light_color, 0.12)
    wood_color = sample_color(
        rng, builder.sample_option((0.35, 0.6), (0.35, 0.6), (0, 0.1)), (0.3, 0.9), (0.05, 0.1)
    )
    wood = builder.sample_material("wood", 0.9, wood_color, roughness=0.45)
    _add_floor_and_ceiling(builder, half_width, wood)
    _add_garden(builder, wood)
    _add_walls(builder, half_width, wood)
    _add_center_furniture(builder, wood)
    _add_occupants(builder)
    balloons = [small_objects.make_party_balloon(builder) for _ in range(3)]
    add_flying_objects(
        builder, "balloon", balloons, builder.sample_option(0, 0, 2), (1.6, 3), (0.1, 0.16), 0.08
    )
    add_small_objects(builder)


def _add_occupants(builder: SceneBuilder) -> None:
    """Add up to three people around the table and, sometimes, a pet that runs around it."""
    rng, count = builder.rng, builder.sample_option(0, 1, 1, 1, 2, 2, 3)
    angles = rng.permutation([0.05, 1.1, 2.0, 3.1])[:count]
    for angle, is_present in zip(angles, builder.sample_actor_mask(count), strict=True):
        person = builder.animate_mesh(figures.make_figure(builder), rng.uniform(0.4, 1.3))
        position = make_circle_points(angle, 1.45) * (1, 0.85, 1) + (0, CENTER_Y, 0)
        poses = make_pose(position, rng.uniform(0, 7) + rng.uniform(-1, 1) * builder.frame_times)
        builder.add_objects("person", [person], poses[None], is_present=[is_present])
    if rng.random() < 0.4:
        species, route = creatures.sample_species(builder), Route(builder.sample_option(-1.2, 1.2))
        material = builder.sample_material(species.pattern, 1.3, *species.colors)
        pet = builder.animate_mesh(creatures.make_quadruped(builder, species, material), 2.2)
        poses = route.compute_poses(rng.uniform(0, 8) + 1.3 * builder.frame_times)
        poses = (
            make_pose((0, CENTER_Y - route.radius, 0)) @ poses @ make_pose(scale=0.33 / species.leg_length)
        )
        builder.add_objects("animal", [pet], poses[None], is_present=builder.sample_actor_mask(1))


def _add_floor_and_ceiling(builder: SceneBuilder, half_width: float, wood: Material) -> None:
    floor_color = sample_color(
        builder.rng, (0.05, 0.55), (0.35, 0.9), builder.sample_option((0.06, 0.11), (0, 1))
    )
    pattern, roughness = (
        builder.sample_option("planks", "planks", "tiles", "marble", "checks", "turf"),
        builder.sample_option(0.25, 0.4, 1),
    )
    floor_material = builder.sample_material(pattern, 2.2, floor_color, roughness=roughness)
    slab_size = (2 * half_width + 0.5, 2 * half_width + 0.5, 0.1)
    builder.add_environment("floor", make_boxes((0, 0, -0.1), slab_size, floor_material))
    beam_positions = make_vectors(np.linspace(-half_width, half_width, 6), 0, ROOM_HEIGHT - 0.12)
    beams = make_boxes(beam_positions[:: builder.sample_option(1, 5)], (0.14, 2 * half_width, 0.13), wood)
    ceiling = make_boxes((0, 0, ROOM_HEIGHT), slab_size, MATTE, (0.88, 0.87, 0.84))
    builder.add_environment("ceiling", merge_meshes(ceiling, beams))


def _add_garden(builder: SceneBuilder, wood: Material) -> None:
    lawn_material = builder.sample_material("turf", 4, (0.45, 0.58, 0.27))
    builder.add_environment("lawn", make_boxes((0, 0, -1.2), (600, 600, 1), lawn_material))
    tree = plants.make_broadleaf_tree(builder, wood, plants.sample_foliage_color(builder), (2.4, 2.4, 2), 0.8)
    positions = make_circle_points(np.arange(12) * np.pi / 6, builder.rng.uniform(13, 20, 12), -0.2)
    builder.add_objects("tree", [tree], make_pose(positions, np.arange(12)))


def _add_walls(builder: SceneBuilder, half_width: float, wood: Material) -> None:
    """Add four walls and their furniture."""
    rng = builder.rng
    paint_color = sample_color(rng, builder.sample_option((0, 0.15), (0.2, 0.6)), (0.55, 0.95))
    paint = builder.sample_material("mottle", 3, paint_color, scale_color(paint_color, 0.97))
    paint = replace(paint, use_weathering=False)
    wallpaper_pattern = builder.sample_option("ornament", "stripes", "bricks", "planks")
    wallpaper = builder.sample_material(wallpaper_pattern, 1.1, sample_color(rng, (0.1, 0.55), (0.5, 0.9)))
    item_types, window_probability = builder.sample_option(*WALL_ITEMS), rng.uniform(0.2, 0.8)
    curtain = builder.animate_mesh(
        cloth.make_curtain(builder, cloth.sample_fabric(builder, 0.6), 0.6, 2.3), 0.4
    )
    for wall_index in range(4):
        yaw = wall_index * np.pi / 2
        wall_pose = make_pose(make_circle_points(yaw + np.pi / 2, half_width), yaw)
        has_windows = rng.random() < window_probability
        material = paint if has_windows else builder.sample_option(wallpaper, wallpaper, paint)
        builder.add_environment(
            "wall", _make_wall(material, half_width, has_windows).apply_transform(wall_pose)
        )
        if has_windows:
            curtain_x = np.add.outer(WINDOW_X, (-0.85, 0.85)).ravel()
            builder.add_objects(
                "curtain", [curtain], wall_pose @ make_pose(make_vectors(curtain_x, -0.12, 2.6))
            )
        _add_wall_furniture(builder, wall_pose, wood, item_types, has_windows)


def _make_wall(material: Material, half_width: float, has_windows: bool) -> Mesh:
    """Make a wall along x whose interior side faces -y."""
    length = 2 * half_width + 0.3
    baseboard = make_boxes((0, 0, 0), (2 * half_width, 0.04, 0.12), WEATHERED, (0.9, 0.9, 0.87))
    if not has_windows:
        return merge_meshes(baseboard, make_boxes((0, 0.1, 0), (length, 0.2, ROOM_HEIGHT), material))
    window_edges = np.add.outer(WINDOW_X, (-WINDOW_WIDTH / 2, WINDOW_WIDTH / 2)).ravel()
    pier_edges = np.array([-half_width - 0.15, *window_edges, half_width + 0.15]).reshape(-1, 2)
    pier_sizes = make_vectors(np.ptp(pier_edges, axis=1), 0.2, WINDOW_TOP - WINDOW_BOTTOM)
    strip_sizes = make_vectors(length, 0.2, [WINDOW_BOTTOM, ROOM_HEIGHT - WINDOW_TOP])
    bar_x, bar_z = (
        np.linspace(-WINDOW_WIDTH / 2, WINDOW_WIDTH / 2, 4),
        np.linspace(WINDOW_BOTTOM, WINDOW_TOP, 4),
    )
    window_frame = merge_meshes(
        make_rods(
            make_vectors(bar_x, 0.1, WINDOW_BOTTOM), make_vectors(bar_x, 0.1, WINDOW_TOP), 0.022, MATTE
        ),
        make_rods(make_vectors(bar_x[0], 0.1, bar_z), make_vectors(bar_x[-1], 0.1, bar_z), 0.018, MATTE),
    )
    return merge_meshes(
        baseboard,
        make_boxes(make_vectors(0, 0.1, [0, WINDOW_TOP]), strip_sizes, material),
        make_boxes(make_vectors(pier_edges.mean(axis=1), 0.1, WINDOW_BOTTOM), pier_sizes, material),
        window_frame.make_copies(make_pose(make_vectors(WINDOW_X, 0, 0))),
    )


def _add_wall_furniture(
    builder: SceneBuilder, wall_pose: Array, wood: Material, item_types: tuple[str, ...], has_windows: bool
) -> None:
    def add_item(name: str, mesh: Mesh, x: float, wall_distance: float, height: float = 0.0) -> None:
        builder.add_object(name, mesh, wall_pose @ make_pose((x, -wall_distance, height)))

    for x in FURNITURE_X:
        is_below_window = has_windows and x in WINDOW_X
        item_type = builder.sample_option(*item_types)
        if item_type == "none" or (is_below_window and item_type == "bookcase"):
            continue
        if item_type == "bookcase":
            add_item("bookcase", furniture.make_bookcase(builder, wood), x, 0.2)
            continue
        if item_type == "sofa":
            material = builder.sample_material(
                "mottle", 0.3, sample_color(builder.rng, (0.2, 0.65), (0.55, 0.9))
            )
            add_item("sofa", furniture.make_sofa(material, cloth.sample_fabric(builder, 0.4), 2), x, 0.55)
        elif item_type == "chair":
            add_item("chair", furniture.make_chair(wood), x - 0.3, 0.55)
            add_item("plant", plants.make_potted_plant(builder), x + 0.4, 0.55)
        else:
            vase = furniture.make_vase(builder).apply_translation(0.4, 0, 0.84)
            add_item("cabinet", merge_meshes(furniture.make_cabinet(wood), vase), x, 0.25)
        if not is_below_window:
            add_item("picture", furniture.make_painting(builder, wood), x, 0.01, 1.75)
    corner_item = (
        furniture.make_floor_lamp() if builder.rng.random() < 0.5 else plants.make_potted_plant(builder)
    )
    add_item("corner", corner_item, 2.85, 0.35)


def _add_center_furniture(builder: SceneBuilder, wood: Material) -> None:
    rng = builder.rng
    primary_color, secondary_color = (sample_color(rng, (0.3, 0.7), (0.35, 0.7)) for _ in range(2))
    rug_material = builder.sample_material("ornament", 1.6, primary_color, secondary_color)
    builder.add_environment(
        "rug", make_boxes((0, CENTER_Y, 0.001), (*rng.uniform(1.6, 3.4, 2), 0.012), rug_material)
    )
    table_height, table_yaw = builder.sample_option(0.42, 0.74), rng.uniform(0, 7)
    vases = [
        furniture.make_vase(builder).apply_translation(x, rng.uniform(-0.2, 0.2), table_height)
        for x in (-0.35, 0.05, 0.35)
    ]
    table = merge_meshes(furniture.make_table(wood, 1.2, 0.8, table_height), *vases)
    builder.add_object("table", table, make_pose((0, CENTER_Y, 0), table_yaw))
    chair_angles = table_yaw + np.arange(4) * np.pi / 2 + rng.uniform(-0.2, 0.2, 4)
    chair_yaws = chair_angles - np.pi / 2 + rng.uniform(-0.4, 0.4, 4)
    chair_poses = make_pose(make_circle_points(chair_angles, 0.75) + np.array([0, CENTER_Y, 0]), chair_yaws)
    builder.add_objects("chair", [furniture.make_chair(wood)], chair_poses[: rng.integers(5)])
    fan_poses = make_pose((0, CENTER_Y, ROOM_HEIGHT), rng.uniform(1, 6) * builder.frame_times)
    builder.add_object("fan", furniture.make_ceiling_fan(wood), fan_poses)
