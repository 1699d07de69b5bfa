"""Tensor operations shared by the flow and interpolation networks."""
