"""The parts of a training stage: losses, validation, results and logs."""
