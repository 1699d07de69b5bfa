"""Writing of OpenEXR environment maps for tests."""

import numpy as np
import OpenEXR


def write_exr(path, image):
    """Write the linear RGB `image` (height, width, 3) to `path`."""
    OpenEXR.File({}, {"RGB": np.ascontiguousarray(image, np.float32)}).write(str(path))
