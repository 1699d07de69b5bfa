"""Procedural models and motions that the scene families share."""
