"""The entry script inside Blender: it serves the requests of `render.protocol` until its stdin closes."""

import json
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType


def register_packages(core_directory: str) -> None:
    """Make `longflow` importable without adding the client's site-packages to Blender's `sys.path`."""
    render_directory = str(Path(__file__).parent.parent)
    for name, directory in (("longflow", core_directory), ("longflow.render", render_directory)):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [directory]


def serve_requests() -> None:
    """Respond to each request on stdin. Call `register_packages` first: the imports depend on it."""
    from longflow.errors import LongflowError
    from longflow.render.protocol import RESPONSE_MARKER, OpenSceneRequest, Response, decode_request
    from longflow.render.worker.clip_renderer import ClipRenderer

    for line in sys.stdin:
        request, response_path = decode_request(line)
        try:
            if isinstance(request, OpenSceneRequest):
                renderer = ClipRenderer(request)
                response = Response(result=renderer.scene_info)
            else:
                response = Response(result=renderer.render_frame(request.index, request.is_consecutive))
        except LongflowError as error:
            response = Response(error=str(error))
        except Exception:
            response = Response(error=f"Blender failed:\n{traceback.format_exc()}")
        response_path.write_text(json.dumps(response))
        os.write(1, f"\n{RESPONSE_MARKER}\n".encode())


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    register_packages(sys.argv[-1])
    serve_requests()
    os._exit(0)  # skips Blender's slow teardown; there is no unsaved state
