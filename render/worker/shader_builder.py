"""Build the shader node trees of a procedural scene: fast, opaque materials with distance fog."""

from pathlib import Path
from typing import Any

import bpy

JsonObject = dict[str, Any]

OVERLAY_GAIN = 1.2  # normalizes the mean of the weathering texture to 1
MEAN_ALBEDO = 0.3
MAX_BOUNCE_GLOW = 1.0  # a brighter emitter would speckle the surfaces around it at one sample


class _NodeTreeBuilder:
    def __init__(self, node_tree: Any) -> None:
        self._node_tree = node_tree

    def add_node(self, node_type: str, inputs: dict[int | str, Any] | None = None, **properties: Any) -> Any:
        """Add a node and return its output sockets. Each input is a constant or an output socket."""
        node = self._node_tree.nodes.new(f"ShaderNode{node_type}")
        for name, value in properties.items():
            setattr(node, name, value)
        for key, value in (inputs or {}).items():
            if isinstance(value, bpy.types.NodeSocket):
                self._node_tree.links.new(value, node.inputs[key])
            else:
                node.inputs[key].default_value = value
        return node.outputs

    def multiply_vectors(self, left: Any, right: Any) -> Any:
        """Add an element-wise product and return its output socket."""
        return self.add_node("VectorMath", {0: left, 1: right}, operation="MULTIPLY")[0]

    def add_math(self, operation: str, *operands: Any) -> Any:
        """Add a scalar math node and return its output socket."""
        return self.add_node("Math", dict(enumerate(operands)), operation=operation)[0]


def _reset_node_tree(owner: Any) -> _NodeTreeBuilder:
    if owner.node_tree is None:
        owner.use_nodes = True
    owner.node_tree.nodes.clear()
    return _NodeTreeBuilder(owner.node_tree)


def _add_snow_cover(tree: _NodeTreeBuilder, color: Any) -> Any:
    """Whiten `color` where the surface faces up. Some of the texture shows through."""
    normal_z = tree.add_node("SeparateXYZ", {0: tree.add_node("NewGeometry")["Normal"]})[2]
    coverage = tree.add_node("MapRange", {0: normal_z, 1: 0.45, 2: 0.85, 3: 0, 4: 0.62})[0]
    return tree.add_node("MixRGB", {0: coverage, 1: color, 2: (0.85, 0.88, 0.95, 1)})[0]


def _replace_for_diffuse_rays(tree: _NodeTreeBuilder, shader: Any, replacement: Any) -> Any:
    """Cycles skips the unused branch, so that these incoherent rays read no texture."""
    is_diffuse_ray = tree.add_node("LightPath")["Is Diffuse Ray"]
    return tree.add_node("MixShader", {0: is_diffuse_ray, 1: shader, 2: replacement})[0]


def create_world(directory: Path, lighting: JsonObject, has_uniform_skylight: bool = False) -> Any:
    """Create a world with the sky image in `directory` as its environment map.

    With `has_uniform_skylight`, diffuse surfaces are lit by the mean color of a sky that has no sun in it.
    """
    world = bpy.data.worlds.new("sky")
    tree = _reset_node_tree(world)
    sky = tree.add_node("TexEnvironment", image=bpy.data.images.load(str(directory / lighting["sky"])))[0]
    background = tree.add_node("Background", {0: sky})[0]
    if lighting["contrast"] < 1:
        is_camera_ray = tree.add_node("LightPath")["Is Camera Ray"]
        veil_weight = tree.add_math("MULTIPLY", is_camera_ray, 1 - lighting["contrast"])
        veil = tree.add_node("Background", {0: (*lighting["veil"], 1)})[0]
        background = tree.add_node("MixShader", {0: veil_weight, 1: background, 2: veil})[0]
    if has_uniform_skylight and lighting["sun"]:
        skylight = tree.add_node("Background", {0: (*lighting["skylight"], 1)})[0]
        background = _replace_for_diffuse_rays(tree, background, skylight)
    tree.add_node("OutputWorld", {0: background})
    # With a sun light the sky is smooth and needs no importance sampling; an HDRI contains its sun.
    world.cycles.sampling_method = "NONE" if lighting["sun"] else "MANUAL"
    world.cycles.sample_map_resolution = 512
    return world


class ShaderBuilder:
    """Creates the materials of the scene bundle in `bundle_directory`, to suit `diffuse_bounces`."""

    def __init__(
        self, bundle_directory: Path, lighting: JsonObject, weathering_filename: str, diffuse_bounces: int
    ) -> None:
        self._bundle_directory, self._lighting = bundle_directory, lighting
        self._diffuse_bounces = diffuse_bounces
        self._weathering_image = self._load_image(weathering_filename)

    def create_material(self, spec: JsonObject) -> Any:
        """Create a material from an entry of the bundle's `materials`."""
        material = bpy.data.materials.new(spec["name"])
        tree = _reset_node_tree(material)
        color = self._add_base_color(tree, spec)
        if spec["snow"]:
            color = _add_snow_cover(tree, color)
        # Emission approximates the indirect light that the bounces omit.
        ambient = self._lighting["ambient"] / (1 + 0.5 * self._diffuse_bounces)
        if spec["roughness"] == 1:
            bsdf = tree.add_node("BsdfDiffuse", {"Color": color})[0]
        else:
            inputs: dict[int | str, Any] = {
                "Base Color": color,
                "Roughness": spec["roughness"],
                "Metallic": spec["metallic"],
            }
            bsdf = tree.add_node("BsdfPrincipled", inputs, distribution="GGX")[0]
        emission = tree.add_node("Emission", {0: color, 1: ambient + spec["glow"]})[0]
        surface = self._add_fog(tree, tree.add_node("AddShader", {0: bsdf, 1: emission})[0])
        if not self._diffuse_bounces:
            strength = ambient + min(spec["glow"], MAX_BOUNCE_GLOW)
            bounce_light = tree.add_node("Emission", {0: (*[MEAN_ALBEDO] * 3, 1), 1: strength})[0]
            surface = _replace_for_diffuse_rays(tree, surface, bounce_light)
        _add_material_output(material, surface)
        return material

    def adapt_material(self, material: Any) -> None:
        """Make an imported material opaque and add the scene's fog to it."""
        if material.node_tree is None:
            material.use_nodes = True
        node_tree = material.node_tree
        for node in node_tree.nodes:
            if node.type == "BSDF_PRINCIPLED":
                for link in node.inputs["Alpha"].links:
                    node_tree.links.remove(link)
                node.inputs["Alpha"].default_value = 1
        output_node = node_tree.get_output_node("CYCLES")
        if not (output_node and output_node.inputs[0].links):
            return
        surface = output_node.inputs[0].links[0].from_socket
        node_tree.nodes.remove(output_node)
        _add_material_output(material, self._add_fog(_NodeTreeBuilder(node_tree), surface))

    def _load_image(self, filename: str) -> Any:
        return bpy.data.images.load(str(self._bundle_directory / filename))

    def _add_base_color(self, tree: _NodeTreeBuilder, spec: JsonObject) -> Any:
        color = tree.add_node("Attribute", attribute_name="colour")["Color"]
        if spec["tinted"]:
            color = tree.multiply_vectors(color, tree.add_node("ObjectInfo")["Color"])
        if not spec["image"] and not spec["overlays"]:
            return color
        uv = tree.add_node("UVMap", uv_map="UVMap")[0]
        if spec["image"]:
            texture = tree.add_node("TexImage", {0: uv}, image=self._load_image(spec["image"]))[0]
            color = tree.multiply_vectors(color, texture)
        for uv_scale in spec["overlays"]:
            scaled_uv = tree.multiply_vectors(uv, (uv_scale,) * 3)
            overlay = tree.add_node("TexImage", {0: scaled_uv}, image=self._weathering_image)[0]
            color = tree.multiply_vectors(color, tree.multiply_vectors(overlay, (OVERLAY_GAIN,) * 3))
        return color

    def _add_fog(self, tree: _NodeTreeBuilder, surface: Any) -> Any:
        distance = tree.add_node("CameraData")["View Distance"]
        exponent = tree.add_math("DIVIDE", distance, -self._lighting["visibility"])
        transmittance = tree.add_math("EXPONENT", exponent)
        fog = tree.add_node("Emission", {0: (*self._lighting["fog"], 1)})[0]
        fogged_surface = tree.add_node("MixShader", {0: transmittance, 1: fog, 2: surface})[0]
        if (contrast := self._lighting["contrast"]) < 1:
            veil = tree.add_node("Emission", {0: (*self._lighting["veil"], 1)})[0]
            fogged_surface = tree.add_node("MixShader", {0: contrast, 1: veil, 2: fogged_surface})[0]
        return fogged_surface


def _add_material_output(material: Any, surface: Any) -> None:
    _NodeTreeBuilder(material.node_tree).add_node("OutputMaterial", {0: surface})
    # Every surface is slightly emissive; sampling all of them as lights would be slow and noisy.
    if bpy.app.version >= (3, 5):
        material.cycles.emission_sampling = "NONE"
    else:
        material.cycles.sample_as_light = False
