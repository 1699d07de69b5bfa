"""Code that runs inside Blender. It may import only the Blender modules and the standard library."""
