"""Configure Cycles: output aligned with the exported geometry, quality presets and the compute device."""

from contextlib import AbstractContextManager
from typing import Any

import bpy

from longflow.render.protocol import ResourceAllocation
from longflow.render.worker.overrides import override_properties, pin_properties

CyclesSettings = dict[str, bool | int | float | str]

_FAST: CyclesSettings = {
    "use_adaptive_sampling": False,
    "caustics_reflective": False,
    "caustics_refractive": False,
    "sample_clamp_indirect": 4.0,
    "use_light_tree": False,
    "max_bounces": 12,
    # At low sample counts a box filter has less noise. `ToneMapper` widens the filter afterwards.
    "pixel_filter_type": "BOX",
    "denoising_prefilter": "FAST",
    "denoising_quality": "FAST",
}
QUALITY_PRESETS: dict[str, CyclesSettings] = {
    "draft": {**_FAST, "samples": 2, "diffuse_bounces": 0, "glossy_bounces": 1, "use_denoising": False},
    "standard": {**_FAST, "samples": 8, "diffuse_bounces": 4, "glossy_bounces": 4, "use_denoising": True},
    "reference": {
        "use_adaptive_sampling": False,
        "samples": 64,
        "max_bounces": 12,
        "diffuse_bounces": 4,
        "glossy_bounces": 4,
        "transmission_bounces": 12,
        "use_denoising": True,
        "denoising_prefilter": "ACCURATE",
        "denoising_quality": "HIGH",
    },
}
# A large image needs fewer samples, because a smaller fraction of its pixels is on edges.
LARGE_IMAGE_PIXELS = 2**20
LARGE_IMAGE_SAMPLES = {"standard": 6}
MIN_BLUR_SAMPLES = 16
LINEAR_SRGB = "Linear Rec.709"
GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "ONEAPI", "METAL")
# A surface with at least this alpha writes the depth pass. The default gives noisy depth at alpha near 0.5.
ALPHA_THRESHOLD = 0.01


def configure_output(scene: Any, view_layer: Any) -> None:
    """Disable every feature that shifts or overlays the image, and select the passes of `view_layer`."""
    render = scene.render
    render.engine = "CYCLES"
    render.use_compositing = render.use_sequencer = render.use_border = render.use_stamp = False
    render.use_freestyle = render.film_transparent = render.use_multiview = render.use_single_layer = False
    render.use_render_cache = render.use_file_extension = False
    render.views_format = "STEREO_3D"
    # Persistent data misplaces motion-blurred instances and does not update video textures.
    has_video = any(image.users and image.source in ("SEQUENCE", "MOVIE") for image in bpy.data.images)
    render.use_persistent_data = not (render.use_motion_blur or has_video)
    (render if hasattr(render, "motion_blur_position") else scene.cycles).motion_blur_position = "CENTER"
    scene.cycles.use_animated_seed = scene.cycles.use_auto_tile = False
    scene.cycles.time_limit = 0
    if hasattr(scene.cycles, "volume_biased"):
        # Ray marching, as before Blender 5. Null scattering makes thin fog noise at low sample counts.
        scene.cycles.volume_biased = True
    scene.cycles.transparent_max_bounces = max(scene.cycles.transparent_max_bounces, 64)
    image_settings = set_image_format(scene, "OPEN_EXR_MULTILAYER")
    image_settings.color_mode = "RGBA"
    if has_custom_working_space():  # a LUT would be inaccurate at the boundary of the sRGB gamut
        image_settings.color_management = "OVERRIDE"
        image_settings.linear_colorspace_settings.name = LINEAR_SRGB
    image_settings.exr_codec, image_settings.views_format = "NONE", "INDIVIDUAL"
    if hasattr(image_settings, "use_exr_interleave"):
        # Blender 5.0 cannot write a multi-part file with non-square pixels.
        image_settings.use_exr_interleave = True
    # Grease Pencil is composited over the render, without depth.
    drawings = [obj for obj in bpy.data.objects if obj.type in ("GPENCIL", "GREASEPENCIL")]
    pin_properties((obj, "hide_render", True) for obj in drawings)
    pin_properties([(view_layer, "use_grease_pencil", False), (render, "save_output", True)])

    view_layer.use_pass_combined = view_layer.use_pass_z = view_layer.cycles.use_denoising = True
    view_layer.use_pass_vector = False  # this pass hides particles in their first and last frames
    view_layer.samples, view_layer.pass_alpha_threshold = 0, ALPHA_THRESHOLD


def has_custom_working_space() -> bool:
    """Return whether the file's linear colors have other primaries than sRGB, as Blender 5 allows."""
    return hasattr(bpy.data, "colorspace") and bpy.data.colorspace.working_space != LINEAR_SRGB


def set_image_format(scene: Any, file_format: str) -> Any:
    """Select `file_format` at its highest bit depth, and return the scene's image settings."""
    image_settings = scene.render.image_settings
    if hasattr(image_settings, "media_type"):
        image_settings.media_type = "MULTI_LAYER_IMAGE" if file_format == "OPEN_EXR_MULTILAYER" else "IMAGE"
    image_settings.file_format, image_settings.color_management = file_format, "FOLLOW_SCENE"
    image_settings.color_depth = "16" if file_format == "PNG" else "32"
    return image_settings


def set_quality(scene: Any, view_layer: Any, quality: str, is_procedural: bool) -> CyclesSettings:
    """Apply the settings of preset `quality` that this Blender version supports, and return them."""
    import _cycles

    preset = QUALITY_PRESETS[quality]
    if is_procedural and quality == "draft":
        # Its materials are opaque and its sky is smooth, so one sample suffices.
        preset = {**preset, "samples": 1, "use_light_tree": getattr(scene.cycles, "use_light_tree", False)}
        if bpy.app.version >= (4, 2):
            preset["sampling_pattern"] = "BLUE_NOISE"  # leaves no blotches after denoising
    settings = {key: value for key, value in preset.items() if hasattr(scene.cycles, key)}
    settings["use_denoising"] = settings["use_denoising"] and _cycles.with_openimagedenoise
    if scene.render.resolution_x * scene.render.resolution_y > LARGE_IMAGE_PIXELS:
        settings["samples"] = LARGE_IMAGE_SAMPLES.get(quality, settings["samples"])
    for key, value in settings.items():
        setattr(scene.cycles, key, value)
    if settings["use_denoising"]:
        scene.cycles.denoiser = "OPENIMAGEDENOISE"
    needs_guide_passes = not settings["use_denoising"]  # for `postprocess.denoise`
    view_layer.cycles.denoising_store_passes = needs_guide_passes
    view_layer.use_pass_emit = view_layer.use_pass_environment = needs_guide_passes
    return settings


def add_surface_color_passes(view_layer: Any) -> None:
    """Enable the passes that `postprocess.surface_color` reads."""
    view_layer.use_pass_emit = view_layer.use_pass_environment = True
    view_layer.use_pass_diffuse_color = view_layer.use_pass_glossy_color = True


def raise_blur_samples(scene: Any) -> AbstractContextManager[None]:
    """Render enough samples for Cycles' blur within the block: the denoiser keeps noise in the albedo."""
    return override_properties([(scene.cycles, "samples", max(scene.cycles.samples, MIN_BLUR_SAMPLES))])


def disable_blur(scene: Any) -> AbstractContextManager[None]:
    """Render one sample per pixel center at mid-shutter within the block; blur would perturb depth."""
    overrides = [
        (scene.render, "use_motion_blur", False),
        (scene.camera.data.dof, "use_dof", False),
        (scene.cycles, "samples", 1),
        (scene.cycles, "max_bounces", 0),
        (scene.cycles, "use_denoising", False),
    ]
    return override_properties(overrides)


def select_device(scene: Any, allocation: ResourceAllocation) -> str:
    """Apply the thread count and GPUs of `allocation`, and return a description of the device."""
    scene.render.threads_mode = "FIXED" if allocation.threads else "AUTO"
    scene.render.threads = allocation.threads or 1
    backend, gpu_names = _enable_gpus(allocation)
    scene.cycles.device = "GPU" if gpu_names else "CPU"
    if gpu_names and hasattr(scene.cycles, "denoising_use_gpu"):
        scene.cycles.denoising_use_gpu = True
    return f"{backend} ({', '.join(gpu_names)})" if gpu_names else "CPU"


def _enable_gpus(allocation: ResourceAllocation) -> tuple[str, list[str]]:
    """Enable the allocated GPUs of the first backend that has any; return the backend and their names."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    supported_backends = {backend for backend, *_ in preferences.get_device_types(bpy.context)}
    for backend in (backend for backend in GPU_BACKENDS if backend in supported_backends):
        devices = preferences.get_devices_for_type(backend)
        # Cycles lists a GPU whose driver is too old, but renders on the CPU if that is selected.
        usable_gpus = [
            device
            for device in devices
            if device.type == backend and getattr(device, "meets_driver_requirement", True)
        ]
        if gpus := allocation.select_gpus(usable_gpus):
            preferences.compute_device_type = backend
            for device in devices:
                device.use = device in gpus
            return backend, [gpu.name for gpu in gpus]
    return "NONE", []
