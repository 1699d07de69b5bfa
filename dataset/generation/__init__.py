"""The jobs that render and label clips."""
