"""Serialization of a scene to files that Blender reads without NumPy: scene.json, buffers.bin, images."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from longflow.io.paths import StrPath
from longflow.scenes.builder import SceneBuilder
from longflow.scenes.camera import SENSOR_WIDTH_MM, compute_half_fov_tangents
from longflow.scenes.description import REFERENCE_WIDTH, SceneDescription
from longflow.scenes.geometry.mesh import Mesh
from longflow.scenes.materials import Material
from longflow.scenes.shading.image_assets import load_hdri, load_tileable_texture
from longflow.scenes.shading.noise import generate_fractal_noise
from longflow.scenes.shading.sky import Daylight, compute_daylight, render_environment_map
from longflow.scenes.shading.textures import render_texture
from longflow.scenes.type_aliases import Array

JsonObject = dict[str, Any]

GAMMA = 2.2
DENSE_FOG_VISIBILITY = 2.5  # in focus distances, at `fog` = 1
VEIL_BRIGHTNESS = 0.25  # relative to the horizon: about the mean of an image, which low contrast preserves
STAIN_FREQUENCY, GRAIN_FREQUENCY = 0.137, 5.3  # repetitions of the weathering overlay per texture tile


def write_scene(builder: SceneBuilder, directory: StrPath, width: int) -> None:
    """Write the bundle to `directory`, with texture resolution for a render `width` pixels wide."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    texture_size = _select_texture_size(width)
    writer = _BundleWriter(builder, directory, texture_size)
    mesh_names = {scene_object.mesh: scene_object.name for scene_object in builder.objects}
    mesh_indices = {mesh: index for index, mesh in enumerate(mesh_names)}
    materials = list(dict.fromkeys(material for mesh in mesh_names for material in mesh.materials))
    tracks = _serialize_tracks([scene_object.poses for scene_object in builder.objects])
    noise = generate_fractal_noise(np.random.default_rng(builder.description.seed), texture_size, 4, 0.75)
    scene = {
        "frames": builder.description.frames,
        "fps": builder.factors.fps,
        "camera": _serialize_camera(builder),
        "light": writer.write_lighting(),
        "weathering": writer.write_texture(
            "weathering", np.dstack([0.92 + 0.035 * builder.factors.texture * noise] * 3)
        ),
        "materials": [writer.write_material(material, index) for index, material in enumerate(materials)],
        "meshes": [writer.write_mesh(mesh, name, materials) for mesh, name in mesh_names.items()],
        "objects": [
            {
                "name": f"{scene_object.name} {scene_object.index}",
                "mesh": mesh_indices[scene_object.mesh],
                "tint": (scene_object.tint**GAMMA).tolist(),
                **track,
            }
            for scene_object, track in zip(builder.objects, tracks, strict=True)
        ],
    }
    (directory / "buffers.bin").write_bytes(writer.buffers)
    (directory / "scene.json").write_text(json.dumps(scene), encoding="utf-8")


def write_variation(description: SceneDescription, directory: Path, width: int) -> None:
    """Write variation.json and a sky to `directory`, for a scene file rendered `width` pixels wide."""
    description.assets.verify_digests()
    directory.mkdir(parents=True, exist_ok=True)
    factors = description.factors
    daylight = compute_daylight(factors, description.seed)
    variation = {
        "seed": description.seed,
        "frames": description.frames,
        "factors": asdict(factors),
        "sensor": SENSOR_WIDTH_MM,
        "image_speed_widths": factors.image_speed / REFERENCE_WIDTH,
        "half_fov_tangents": compute_half_fov_tangents(factors.focal_length, description.aspect).tolist(),
        "blur_diameter_mm": _compute_blur_diameter_mm(description),
        "light": {**_write_sky(description, daylight, directory, _select_texture_size(width)), "lamps": []},
    }
    (directory / "variation.json").write_text(json.dumps(variation), encoding="utf-8")


def _select_texture_size(width: int) -> int:
    """Cycles has no mipmaps, so texels much smaller than pixels would only add noise."""
    return int(np.clip(2 ** np.ceil(np.log2(width / 3.1)), 64, 1024))


def _compute_blur_diameter_mm(description: SceneDescription) -> float:
    """Return the diameter, on the sensor, of the circle of confusion at infinity."""
    return description.factors.defocus / REFERENCE_WIDTH * SENSOR_WIDTH_MM * min(description.aspect, 1)


def _write_image(directory: Path, file_name: str, rgb_image: Array) -> str:
    _, encoded = cv2.imencode(Path(file_name).suffix, cv2.cvtColor(rgb_image, cv2.COLOR_RGB2BGR))
    encoded.tofile(directory / file_name)
    return file_name


def _write_sky(
    description: SceneDescription, daylight: Daylight, directory: Path, texture_size: int
) -> JsonObject:
    """Write the environment map, and serialize it with the sun and the colors of fog and glare."""
    factors, hdri_path, width = description.factors, description.assets.hdri, 8 * texture_size
    if hdri_path:
        sky = load_hdri(hdri_path, width) * (2**factors.exposure * daylight.brightness)
        sky = np.roll(sky, round(-factors.sun_azimuth / 360 * sky.shape[1]), axis=1)
    else:
        sky = render_environment_map(daylight, width)
    fog_color = np.median(sky[len(sky) // 2 - 1], axis=0)
    row_colors = sky[: len(sky) // 2, ::16].mean(axis=1)
    solid_angles = np.sin(np.linspace(0, np.pi / 2, len(row_colors)))
    sun = {
        "towards": daylight.sun_direction.tolist(),
        "power": daylight.sun_irradiance.tolist(),
        "angle": daylight.sun_angular_diameter,
    }
    return {
        "sky": _write_image(directory, "sky.hdr", sky.astype(np.float32, copy=False)),
        "sun": None if hdri_path else sun,
        "skylight": np.average(row_colors, axis=0, weights=solid_angles).tolist(),
        "fog": fog_color.tolist(),
        "contrast": factors.contrast,
        "veil": (VEIL_BRIGHTNESS * fog_color).tolist(),
    }


def _serialize_tracks(tracks: list[Array]) -> list[JsonObject]:
    """Decompose each track (frames, 4, 4) into Blender's location, rotation and scale."""
    matrices = np.concatenate(tracks)
    scales = np.linalg.norm(matrices[:, :3, :3], axis=1)
    quaternions = Rotation.from_matrix(matrices[:, :3, :3] / scales[:, None]).as_quat()[:, [3, 0, 1, 2]]
    # q and -q are the same rotation, but motion blur would interpolate a full turn between them.
    sign_flips = (quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0
    quaternions[1:] *= np.where(sign_flips.cumsum() % 2, -1, 1)[:, None]
    ends = np.cumsum([len(track) for track in tracks]).tolist()
    return [
        {
            "location": matrices[start:end, :3, 3].T.tolist(),
            "rotation_quaternion": quaternions[start:end].T.tolist(),
            "scale": scales[start:end].T.astype(np.float32).tolist(),  # rounding noise would be keyframed
        }
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _serialize_camera(builder: SceneBuilder) -> JsonObject:
    camera, region, factors = builder.camera, builder.camera_region, builder.factors
    aperture_diameter = (
        _compute_blur_diameter_mm(builder.description) * region.focus_distance / factors.focal_length
    )
    return {
        **_serialize_tracks([camera.poses])[0],
        "lens": camera.focal_lengths.tolist(),
        "sensor": SENSOR_WIDTH_MM,
        "near": region.clearance / 10,
        "focus": region.focus_distance,
        "f_stop": factors.focal_length / 1000 / aperture_diameter if aperture_diameter else None,
        "shutter": factors.motion_blur,
    }


class _BundleWriter:
    """Writes images and accumulates mesh buffers. Each method returns its entry for scene.json."""

    def __init__(self, builder: SceneBuilder, directory: Path, texture_size: int) -> None:
        self._builder, self._directory, self._texture_size = builder, directory, texture_size
        static_meshes = {item.mesh for item in builder.objects if len(item.poses) == 1}
        self._static_materials = {material for mesh in static_meshes for material in mesh.materials}
        self.buffers = bytearray()

    def write_texture(self, stem: str, srgb_image: Array) -> str:
        """Write `srgb_image` (height, width, 3), in [0, 1], as an 8-bit BMP file."""
        return _write_image(
            self._directory, f"{stem}.bmp", cv2.convertScaleAbs(np.maximum(srgb_image, 0), alpha=255)
        )

    def write_lighting(self) -> JsonObject:
        """Write the environment map and serialize the lights and fog."""
        builder, factors = self._builder, self._builder.factors
        # An overhead camera is farther from everything than the focus distance assumes.
        subject_distance = max(builder.camera_region.focus_distance, builder.camera_region.start_height)
        fog_distance = min(DENSE_FOG_VISIBILITY * subject_distance, builder.visibility_distance)
        return {
            **_write_sky(builder.description, builder.daylight, self._directory, self._texture_size),
            "lamps": [
                {
                    "location": light.positions.T.tolist(),
                    "power": light.power.tolist(),
                    "radius": light.radius,
                }
                for light in builder.point_lights
            ],
            "is_night": builder.daylight.darkness > 0.5,
            "ambient": builder.ambient_intensity * 2**factors.exposure * builder.daylight.brightness,
            "visibility": builder.visibility_distance ** (1 - factors.fog) * fog_distance**factors.fog,
        }

    def write_material(self, material: Material, index: int) -> JsonObject:
        """Write the material's texture, if any, and serialize its parameters."""
        builder, factors = self._builder, self._builder.factors
        texture, file_name = material.texture, None
        if texture is not None:
            image = (
                load_tileable_texture(texture, 2 * self._texture_size)
                if isinstance(texture, str)
                else render_texture(texture, self._texture_size)
            )
            if factors.texture < 1:
                image = factors.texture * image + (1 - factors.texture) * image.mean(axis=(0, 1))
            file_name = self.write_texture(f"texture{index}", image)
        overlays = [STAIN_FREQUENCY, GRAIN_FREQUENCY] if self._texture_size > 256 else [STAIN_FREQUENCY]
        emission = material.emission + material.night_emission * builder.daylight.darkness
        is_snowing = factors.weather == "snow" and builder.is_outdoors
        return {
            "name": material.name,
            "roughness": material.roughness,
            "metallic": material.metallic,
            "glow": emission * 2**factors.exposure,
            "snow": is_snowing and material.use_weathering and material in self._static_materials,
            "tinted": material.use_tint,
            "image": file_name,
            "overlays": overlays if material.use_weathering else [],
        }

    def write_mesh(self, mesh: Mesh, name: str, materials: list[Material]) -> JsonObject:
        """Append the mesh's arrays to `buffers`. `materials` is the scene's material list."""
        if mesh.model_path:
            return {"name": name, "model": mesh.model_path, "times": self._builder.frame_times.tolist()}
        tile_sizes = np.array([material.tile_size for material in mesh.materials])[mesh.material_indices]
        linear_rgba = np.ones((len(mesh.colors), 4), np.float32)
        linear_rgba[:, :3] = mesh.colors.astype(np.float32).clip(0, 1.3) ** GAMMA
        shape_keys = mesh.vertices[:1] if mesh.phases is None else mesh.vertices
        return {
            "name": name,
            "shapes": [self._append_buffer(vertices) for vertices in shape_keys],
            "weights": mesh.compute_shape_key_weights().T[1 : len(shape_keys)].tolist(),
            "corners": self._append_buffer(mesh.triangles, "i"),
            "starts": self._append_buffer(np.arange(0, mesh.triangles.size, 3), "i"),
            "uv": self._append_buffer(mesh.uv / tile_sizes[:, None, None]),
            "colours": self._append_buffer(linear_rgba),
            "slots": self._append_buffer(mesh.material_indices, "i"),
            "materials": [materials.index(material) for material in mesh.materials],
        }

    def _append_buffer(self, values: ArrayLike, type_code: str = "f") -> tuple[str, int, int]:
        """Append `values` to `buffers`; return the `array` type code and the start and end offsets."""
        start = len(self.buffers)
        self.buffers += np.asarray(values, type_code).tobytes()
        return type_code, start, len(self.buffers)
