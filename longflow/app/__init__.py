"""The `longflow` command, the demo and its report."""
