"""Triplet datasets and augmentation for frame interpolation."""
