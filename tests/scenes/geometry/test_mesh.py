"""Shape key interpolation and merging of meshes."""

from dataclasses import replace

import numpy as np

from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, merge_meshes
from longflow.scenes.geometry.primitives import make_boxes, make_surface
from longflow.scenes.materials import MATTE, METAL


def test_shape_key_weights_reproduce_three_harmonics():
    rng = np.random.default_rng(0)
    amplitudes, offsets = rng.normal(size=(2, 4, 2, 2, 3))
    harmonics = np.arange(4).reshape(4, 1, 1, 1)

    def compute_points(phases):
        return np.array([(amplitudes * np.cos(harmonics * phase + offsets)).sum(axis=0) for phase in phases])

    phases = rng.uniform(-20, 20, 16)
    mesh = replace(make_surface(compute_points(SHAPE_KEY_PHASES), MATTE), phases=phases)
    vertices = np.tensordot(mesh.compute_shape_key_weights(), mesh.vertices, 1)
    assert np.allclose(vertices, compute_points(phases).reshape(16, 4, 3))


def test_merge_meshes_preserves_triangles_and_materials_in_every_shape_key():
    deforming = make_surface(np.random.default_rng(0).normal(size=(len(SHAPE_KEY_PHASES), 2, 2, 3)), METAL)
    rigid = make_boxes((0, 0, 0), (1, 2, 3), MATTE)
    merged = merge_meshes(deforming, rigid)
    triangles = merged.vertices[:, merged.triangles]
    assert np.array_equal(triangles[:, :2], deforming.vertices[:, deforming.triangles])
    assert np.all(triangles[:, 2:] == rigid.vertices[:, rigid.triangles])
    assert [merged.materials[index] for index in merged.material_indices] == [METAL] * 2 + [MATTE] * 12
