"""Ground-truth labels computed from a clip's stored geometry."""
