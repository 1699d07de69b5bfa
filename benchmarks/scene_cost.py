"""Measure the setup time per scene: composing it, writing its bundle and loading it in Blender.

python benchmarks/scene_cost.py [--width 384]
"""

import argparse
import statistics
import time

from timing import print_table

from longflow.dataset.generation.scene_loader import open_scene
from longflow.dataset.generation.spec_resolver import RenderOptions, resolve_clip_specs
from longflow.render.blender import BlenderProcess
from longflow.scenes import FAMILIES
from longflow.scenes.composition import compose_scene


def measure_setup(blender, spec):
    """Return the setup time in seconds, the triangle count and the object count of one clip."""
    start_time = time.perf_counter()
    open_scene(blender, spec, blender.scratch_directory / spec.name)
    seconds = time.perf_counter() - start_time
    objects = compose_scene(spec.source.description, spec.size[0]).objects
    return seconds, sum(len(scene_object.mesh.triangles) for scene_object in objects), len(objects)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--width", type=int, default=384, help="image width in pixels; the aspect ratio is 3:2"
    )
    width = parser.parse_args().width
    options = RenderOptions(clips=9, size=(width, width * 2 // 3), quality="draft")
    rows = []
    with BlenderProcess() as blender:
        for family in FAMILIES:
            measurements = [measure_setup(blender, spec) for spec in resolve_clip_specs([family], options)]
            rows.append([family, *map(statistics.median, zip(*measurements, strict=True))])
    print_table(["Family", "Seconds", "Triangles", "Objects"], rows)


if __name__ == "__main__":
    main()
