"""Stores of clips with ground-truth optical flow: reading, writing, generation and conversion."""

from longflow.dataset.schema import Labels, Status, View, Window
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store, open_store

__all__ = ["Clip", "Labels", "Status", "Store", "View", "Window", "open_store"]
