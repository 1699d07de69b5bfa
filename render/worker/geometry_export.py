"""Export the camera and the triangle meshes that a render evaluated."""

import hashlib
from array import array
from pathlib import Path
from typing import Any, NamedTuple

from mathutils import Vector

from longflow.render.protocol import Correspondence, FrameGeometry, MeshDigests, ObjectGroup
from longflow.render.worker import shader_nodes
from longflow.render.worker.camera_export import read_camera_state
from longflow.render.worker.correspondence import classify_correspondence

PERSISTENT_ID_PADDING = 2**31 - 1
NON_TRIANGLE_TYPES = ("CURVES", "POINTCLOUD", "VOLUME")


class MaterialTraits(NamedTuple):
    """The properties of a material that affect labels. The defaults are those of an empty slot."""

    may_be_transparent: bool = False
    is_additive: bool = False
    is_invisible: bool = False
    is_displaced: bool = False
    has_volume: bool = False


class GeometryExporter:
    """Writes the geometry of consecutive frames, omitting mesh arrays that the previous frame used."""

    def __init__(self, scratch_directory: Path) -> None:
        self._scratch_directory = scratch_directory
        self._rigid_meshes: dict[str, MeshDigests | None] = {}
        self._previous_digests: set[str] = set()
        self._correspondences: dict[str, Correspondence] = {}
        self.volume_names: set[str] = set()  # of the latest frame: those that camera rays may traverse
        self.has_volume_objects = False  # whether one of them is a voxel grid

    def export_frame(self, depsgraph: Any, camera: Any, index: int) -> FrameGeometry:
        """Write the meshes and instance transforms of `depsgraph` to a new directory for frame `index`."""
        self._frame_directory = self._scratch_directory / f"geometry-{index}"
        self._frame_directory.mkdir()
        self._material_traits: dict[str, MaterialTraits] = {}  # per frame, because alpha may be animated
        view_layer = depsgraph.view_layer
        camera = camera.evaluated_get(depsgraph)
        camera_state = read_camera_state(camera, depsgraph.scene_eval)
        world = getattr(view_layer, "world_override", None) or depsgraph.scene.world
        self.volume_names = {world.name} if shader_nodes.get_output_socket(world, "Volume") else set()
        self.has_volume_objects = False
        enclosed_volume_keys = set()  # groups whose volume is behind an opaque surface
        meshes: list[MeshDigests] = []
        groups: list[ObjectGroup] = []
        mesh_indices: dict[int, int | None] = {}
        group_indices: dict[tuple[Any, ...], int | None] = {}
        instances, transforms, non_triangle_names = [], array("f"), set()
        for instance in depsgraph.object_instances:
            obj, parent = instance.object, instance.parent
            if obj.type in NON_TRIANGLE_TYPES or (instance.show_particles and _has_hair(obj)):
                non_triangle_names.add(obj.name)
                if obj.type == "VOLUME":
                    self.volume_names.add(obj.name)
                    self.has_volume_objects = True
            # The depsgraph lists text, curves and metaballs a second time, as meshes.
            if obj.type != "MESH" or not instance.show_self:
                continue
            mesh_pointer = obj.data.as_pointer()
            persistent_id = (
                [part for part in instance.persistent_id if part != PERSISTENT_ID_PADDING] if parent else []
            )
            particle_system = instance.particle_system
            group_key = (
                obj.name_full,
                mesh_pointer,
                parent and parent.name_full,
                particle_system and particle_system.name,
                len(persistent_id),
            )
            if group_key not in group_indices:
                is_visible = all(_is_visible_to_camera(owner, depsgraph) for owner in (obj, parent) if owner)
                traits = [*map(self._get_traits, shader_nodes.get_object_materials(obj, view_layer))]
                if any(material.has_volume and material.may_be_transparent for material in traits):
                    self.volume_names.add(obj.name)
                elif any(material.has_volume for material in traits):
                    enclosed_volume_keys.add(group_key)
                is_visible &= not (traits and all(material.is_invisible for material in traits))
                group_indices[group_key] = len(groups) if is_visible else None
                if is_visible:
                    groups.append(self._create_group(instance, len(persistent_id), traits))
            if group_key in enclosed_volume_keys and _bounds_contain(instance, camera):
                self.volume_names.add(obj.name)
            if (group_index := group_indices[group_key]) is None:
                continue
            if mesh_pointer not in mesh_indices:
                digests = self._export_object_mesh(obj)
                mesh_indices[mesh_pointer] = len(meshes) if digests else None
                if digests:
                    meshes.append(digests)
            if (mesh_index := mesh_indices[mesh_pointer]) is not None:
                instances.append([group_index, mesh_index, *persistent_id])
                for column in instance.matrix_world.col:
                    transforms.extend(column)
        self._update_caches(meshes)
        (self._frame_directory / "transforms").write_bytes(transforms)
        return FrameGeometry(
            camera=camera_state,
            meshes=meshes,
            groups=groups,
            instances=instances,
            folder=str(self._frame_directory),
            not_triangles=sorted(non_triangle_names | self.volume_names),
        )

    def _update_caches(self, meshes: list[MeshDigests]) -> None:
        """Evict all but `meshes`: the client retains only the arrays of the latest frame."""
        self._previous_digests = {
            digest for mesh in meshes for digest in (mesh["vertices"], mesh["triangles"])
        }
        self._rigid_meshes = {
            name: mesh
            for name, mesh in self._rigid_meshes.items()
            if not mesh or mesh["vertices"] in self._previous_digests
        }

    def _create_group(self, instance: Any, nesting_depth: int, traits: list[MaterialTraits]) -> ObjectGroup:
        obj, parent, particle_system = instance.object, instance.parent, instance.particle_system
        particle_suffix = f"/{particle_system.name}" if particle_system else ""
        group = ObjectGroup(
            name=obj.name_full,
            parent=parent and parent.name_full + particle_suffix,
            parent_to_world=parent and [list(row) for row in parent.matrix_world],
            # An additive surface counts as opaque, so that its pixels fail the depth test and are unknown.
            see_through=any(material.may_be_transparent for material in traits)
            and not any(material.is_additive for material in traits),
            stable_ids=not parent
            or bool(particle_system)
            or (parent.instance_type == "COLLECTION" and nesting_depth == 1),
        )
        if any(material.is_displaced for material in traits):
            group["correspondence"] = "none"  # a displacement along the surface leaves the depth unchanged
        elif (correspondence := self._get_correspondence(obj.original)) != "vertices":
            group["correspondence"] = correspondence
        return group

    def _get_correspondence(self, obj: Any) -> Correspondence:
        if obj.name_full not in self._correspondences:
            self._correspondences[obj.name_full] = classify_correspondence(obj)
        return self._correspondences[obj.name_full]

    def _get_traits(self, material: Any) -> MaterialTraits:
        if material is None:
            return MaterialTraits()
        if material.name_full not in self._material_traits:
            may_be_transparent = shader_nodes.may_be_transparent(material)
            self._material_traits[material.name_full] = MaterialTraits(
                may_be_transparent,
                may_be_transparent and shader_nodes.is_additive(material),
                may_be_transparent and shader_nodes.is_invisible(material),
                shader_nodes.has_true_displacement(material),
                bool(shader_nodes.get_output_socket(material, "Volume")),
            )
        return self._material_traits[material.name_full]

    def _export_object_mesh(self, obj: Any) -> MeshDigests | None:
        if not _is_rigid(obj.original):
            return self._export_mesh(obj.data)
        name = obj.original.data.name_full
        if name not in self._rigid_meshes:
            self._rigid_meshes[name] = self._export_mesh(obj.data)
        return self._rigid_meshes[name]

    def _export_mesh(self, mesh: Any) -> MeshDigests | None:
        if not len(mesh.polygons):
            return None
        mesh.calc_loop_triangles()
        # Polygons identify the topology: the triangulation of a deforming polygon varies between frames.
        topology = _read_attribute(mesh.loops, "vertex_index", "i", 1)
        topology += _read_attribute(mesh.polygons, "loop_start", "i", 1)
        if (ids := mesh.attributes.get("id")) and ids.data_type == "INT":  # set by geometry nodes
            topology += _read_attribute(ids.data, "value", "i", 1)
        return MeshDigests(
            vertices=self._write_array(_read_attribute(mesh.vertices, "co", "f", 3)),
            triangles=self._write_array(_read_attribute(mesh.loop_triangles, "vertices", "i", 3)),
            polygons=hashlib.sha1(topology).hexdigest(),
        )

    def _write_array(self, values: "array[Any]") -> str:
        digest = values.typecode + hashlib.sha1(values).hexdigest()
        if digest not in self._previous_digests:
            (self._frame_directory / digest).write_bytes(values)
        return digest


def _read_attribute(collection: Any, attribute: str, typecode: str, component_count: int) -> "array[Any]":
    values = array(typecode, [0]) * (component_count * len(collection))
    collection.foreach_get(attribute, values)
    return values


def _is_rigid(obj: Any) -> bool:
    """Return whether the mesh of `obj` cannot change between frames."""
    is_deformed_by_parent = obj.parent and obj.parent.type in ("ARMATURE", "LATTICE", "CURVE")
    return obj.type == "MESH" and not (
        obj.modifiers or obj.data.shape_keys or obj.data.animation_data or is_deformed_by_parent
    )


def _is_visible_to_camera(obj: Any, depsgraph: Any) -> bool:
    return obj.visible_camera and not obj.original.indirect_only_get(view_layer=depsgraph.view_layer)


def _bounds_contain(instance: Any, camera: Any) -> bool:
    """Return whether the bounding box of `instance`, extended by the near clip, contains `camera`."""
    corners = [instance.matrix_world @ Vector(corner) for corner in instance.object.bound_box]
    margin = 2 * camera.data.clip_start
    return all(
        min(values) - margin <= position <= max(values) + margin
        for position, *values in zip(camera.matrix_world.translation, *corners, strict=True)
    )


def _has_hair(obj: Any) -> bool:
    return any(system.settings.render_type == "PATH" for system in obj.particle_systems)
