"""Messages between `BlenderProcess` and the worker inside Blender. Standard library only.

The client writes one JSON request per line to the worker's stdin. The worker writes a `Response` to the file
named in the request, then the line `RESPONSE_MARKER` to stdout. All other output is Blender's log, which
could corrupt a long response on the same stream.

The keys of `SceneInfo` and `FrameGeometry` are stored in partially rendered clips: do not rename them.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, TypeVar

DeviceT = TypeVar("DeviceT")

RESPONSE_MARKER = "@longflow response ready"

# A scene's view transform is sampled into a 3D LUT. On each axis, LUT_SIZE samples are evenly spaced over
# 0..LUT_STOPS stops, at the linear value LUT_OFFSET * (2 ** stops - 1).
LUT_SIZE = 64
LUT_STOPS = 14
LUT_OFFSET = 2**-8


@dataclass(frozen=True)
class RenderSettings:
    """The source and render parameters of one clip. None selects the scene's value."""

    source: str  # a .blend, .glb or .gltf file, or a directory from `scenes.write_bundle`
    quality: str
    seed: int
    eyes: int
    size: tuple[int, int] | None = None  # (width, height) in pixels
    first_frame: int | None = None
    frames: int | None = None
    baseline: float | None = None  # metres
    is_clean: bool = False  # render without blur and volumes
    variation: str | None = None  # for a file, a directory from `scenes.write_variation`
    has_imported_materials: bool = True  # they need more draft samples, and `postprocess.surface_color`


@dataclass(frozen=True)
class ResourceAllocation:
    """The CPU threads and GPUs assigned to one Blender process."""

    threads: int = 0  # 0 selects all cores
    rank: int = 0  # index among the peers
    peers: int = 1  # number of Blender processes that can access the same GPUs

    def select_gpus(self, gpus: list[DeviceT]) -> list[DeviceT]:
        """Return this process's subset of `gpus`; exactly one if there are fewer GPUs than peers."""
        return gpus[self.rank % len(gpus) :: self.peers] if gpus else []


ALL_RESOURCES = ResourceAllocation()


@dataclass(frozen=True)
class OpenSceneRequest:
    """Load a scene, replacing the current one. The result is a `SceneInfo`."""

    settings: RenderSettings
    scratch_directory: str  # receives the output files of this scene
    allocation: ResourceAllocation = ALL_RESOURCES
    root: str | None = None  # directory that mirrors the absolute paths of the scene's external files
    type: Literal["open_scene"] = field(default="open_scene", init=False)


@dataclass(frozen=True)
class RenderFrameRequest:
    """Render one frame of the open scene, in ascending order. The result is a `RenderedFrame`."""

    index: int  # relative to the clip's first frame
    is_consecutive: bool  # the client has the meshes of frame `index - 1`, so they are not written again
    type: Literal["render_frame"] = field(default="render_frame", init=False)


Request = OpenSceneRequest | RenderFrameRequest


def encode_request(request: Request, response_path: Path) -> bytes:
    """Serialize `request` to one line of JSON."""
    return json.dumps({**asdict(request), "response_path": str(response_path)}).encode() + b"\n"


def decode_request(line: str | bytes) -> tuple[Request, Path]:
    """Parse a line from `encode_request` into the request and its response path."""
    fields = json.loads(line)
    request_type, response_path = fields.pop("type"), Path(fields.pop("response_path"))
    if request_type == RenderFrameRequest.type:
        return RenderFrameRequest(**fields), response_path
    if request_type != OpenSceneRequest.type:
        raise ValueError(f"Request type is {request_type!r}; expected 'open_scene' or 'render_frame'.")
    settings, allocation = fields.pop("settings"), ResourceAllocation(**fields.pop("allocation"))
    size = settings.pop("size")
    settings = RenderSettings(**settings, size=size and tuple(size))
    return OpenSceneRequest(settings, allocation=allocation, **fields), response_path


class SceneInfo(TypedDict):
    """The resolved settings of an open scene."""

    width: int
    height: int
    first_frame: int
    frames: int
    fps: float
    baseline: float  # metres
    metres_per_unit: float
    blender: str  # version
    device: str
    cycles: dict[str, bool | int | float | str]
    tone_file: str | None  # the view transform's LUT; None for plain sRGB
    warnings: list[str]
    files: list[str]  # external files of a user's scene
    baked: list[str]  # simulation cache files; rendering may create more


class CameraState(TypedDict):
    """The left camera at one frame, in OpenCV axes and scene units."""

    name: str
    orthographic: bool
    intrinsics: list[list[float]]  # (3, 3), pixels
    camera_to_world: list[list[float]]  # (4, 4)
    clip: tuple[float, float]  # near and far distance
    depth_scale: NotRequired[float]  # planar depth per unit of the depth pass; only for a non-rigid camera


class MeshDigests(TypedDict):
    """Digests of a mesh's arrays.

    `vertices` and `triangles` are also file names. A file is omitted if the previous frame used it.
    """

    vertices: str
    triangles: str
    polygons: str


Correspondence = Literal["vertices", "islands", "static", "none"]
"""When equal vertex indices denote the same surface point in consecutive frames with equal polygons:

vertices  always
islands   unless a connected component jumps to the previous position of another
static    only if no vertex moves in object space
none      never
"""


class ObjectGroup(TypedDict):
    """An object, or all instances of one object under one parent."""

    name: str
    parent: str | None
    parent_to_world: list[list[float]] | None  # (4, 4)
    see_through: bool  # a material may be transparent
    stable_ids: bool  # a persistent ID denotes the same instance in every frame
    correspondence: NotRequired[Correspondence]  # the default is "vertices"


class FrameGeometry(TypedDict):
    """The camera and the surfaces of one frame."""

    camera: CameraState
    meshes: list[MeshDigests]
    groups: list[ObjectGroup]
    instances: list[list[int]]  # group index, mesh index, then Blender's persistent ID
    folder: str  # directory of the mesh files and of `transforms`: float32 (instance, 4, 4), column-major
    not_triangles: list[str]  # visible objects that Cycles renders from curves, points or voxels


class BlurSettings(TypedDict):
    """The blur that the client applies to a sharp render."""

    shutter: float  # exposure time in frames; if positive, the images have a vector pass
    aperture: float  # radius in scene units, times the focal length in pixels; 0 without defocus
    focus_distance: float  # scene units
    sky_homographies: list[list[list[float]]]  # (2, 3, 3): to the start and the end of the exposure


class RenderedFrame(TypedDict):
    """The output files of one frame."""

    exported: FrameGeometry
    images: list[str]  # one EXR file per eye
    depths: list[str]  # the same files, unless blur or a volume requires a separate render
    volumes: NotRequired[list[str]]  # per eye, the opacity and emission of the volumes, if there are any
    blur: NotRequired[BlurSettings]  # only if Cycles left the blur to the client


class Response(TypedDict, total=False):
    """The outcome of a request: exactly one key is present."""

    result: SceneInfo | RenderedFrame
    error: str
