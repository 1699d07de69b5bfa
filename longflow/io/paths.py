"""The type of path arguments."""

import os

StrPath = str | os.PathLike[str]
