import numpy as np
import pytest

from longflow.dataset.labelling.frame_mesh import FrameMesh
from longflow.errors import LongflowError


def test_triangle_limit_is_checked_before_allocation():
    record = {"triangle_spans": np.array([[0, 0, 10**6]]), "meshes": np.zeros(10**4, np.int32)}
    with pytest.raises(LongflowError, match="10,000,000,000 triangles"):
        FrameMesh.from_record(record, lambda frame_index: record)
