"""A self-contained HTML viewer for the frames and labels of a store."""

from longflow.dataset.viewer.page import write_viewer

__all__ = ["write_viewer"]
