"""Self-contained HTML pages with a shared style sheet."""

import html
import json
from importlib.resources import files

from longflow.io.atomic import write_atomically
from longflow.io.paths import StrPath

# Blocks every network request.
_CONTENT_SECURITY_POLICY = "default-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def render_page(title: str, body: str, css: str = "", script: str = "", data: object = None) -> str:
    """Return an HTML document. `title` is text and `body` is HTML; `script` reads `data` as `DATA`."""
    style = files("longflow.reporting").joinpath("html_page.css").read_text("utf-8") + css
    payload = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    scripts = (
        f'<script type="application/json" id="data">{payload}</script>\n<script type="module">\n'
        f'const DATA = JSON.parse(document.getElementById("data").textContent);\n{script}</script>\n'
    )
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
        f"<title>{html.escape(title)}</title>\n<style>\n{style}</style>\n</head>\n"
        f"<body>\n{body}\n{scripts if script else ''}</body>\n</html>\n"
    )


def write_page(path: StrPath, text: str) -> None:
    """Write an HTML document atomically."""
    with write_atomically(path) as partial_path:
        partial_path.write_text(text, "utf-8", "replace")  # file names in the page may not be valid Unicode
