"""The procedural scene families. Each module defines `populate_scene(builder)`."""
