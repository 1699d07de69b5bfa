"""Procedural textures, the sky and user-supplied images."""
