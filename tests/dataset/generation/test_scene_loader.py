from longflow.dataset.generation.scene_loader import list_input_files, open_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, resolve_clip_specs
from longflow.render.blender import BlenderProcess


def test_input_files_include_baked_ocean_cache(project, tmp_path):
    cache_path = project.directory / "waves" / "disp_0001.exr"
    cache_path.parent.mkdir()
    cache_path.touch()  # baking an ocean requires Blender's GUI
    (spec,) = resolve_clip_specs([project.directory / "shots" / "ocean.blend"], RenderOptions())
    with BlenderProcess() as blender:
        info = open_scene(blender, spec, tmp_path / "scene")
    assert str(cache_path) in list_input_files(spec, info)
