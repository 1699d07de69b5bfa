"""Run Blender as a worker process and convert its render passes to images."""

DEFAULT_TIMEOUT_SECONDS = 6 * 3600  # per request; the slowest 4K frames take about an hour on one core
