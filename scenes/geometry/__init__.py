"""Meshes, rigid transforms and routes."""
