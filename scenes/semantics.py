"""Semantic classes of procedural objects. The class follows from the name that a clip stores per object."""

import re

_OBJECT_NAMES_BY_CLASS = {
    "other": (),
    "sky": (),
    "ground": ("lawn", "sand"),
    "road": (),
    "water": ("river",),
    "rock": ("stone", "boulder"),
    "vegetation": ("tree", "bush", "grass", "fir", "forest", "kelp", "sea grass", "plant", "coral"),
    "building": ("house", "cabin", "column", "wall", "floor", "ceiling"),
    "pole": ("post", "fence"),
    "furniture": ("bookcase", "sofa", "chair", "cabinet", "table", "picture", "corner", "lamp", "fan", "rug"),
    "cloth": ("flag", "curtain", "bunting"),
    "vehicle": ("car", "wheels", "hot-air balloon"),
    "person": (),
    "animal": ("bird", "pigeon", "fish", "ray"),
    "prop": ("debris", "balloon", "ball", "model"),
    "precipitation": ("rain", "snow"),
}
SEMANTIC_CLASSES = tuple(_OBJECT_NAMES_BY_CLASS)  # the index is the class id, so only append
_CLASS_BY_OBJECT_NAME = {
    name: semantic_class
    for semantic_class, names in _OBJECT_NAMES_BY_CLASS.items()
    for name in (semantic_class, *names)
}


def get_semantic_class(object_name: str) -> str:
    """Return the class of an object named, for example, "car", "car 12" or "vehicle"; "other" if unknown."""
    return _CLASS_BY_OBJECT_NAME.get(re.sub(r"[ .\d]+$", "", object_name).lower(), "other")
