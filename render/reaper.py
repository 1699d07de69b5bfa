"""A script that kills Blender and deletes a temporary directory after the owning process has died.

It blocks until its stdin closes, which the operating system guarantees however the owner exits.
"""

import shutil
import signal
import sys
from contextlib import suppress


def reap_directory(directory: str) -> None:
    """Kill the processes whose TMPDIR is `directory`, then delete it."""
    import psutil  # deferred: the owner almost always stops the reaper first

    killed_processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == directory:  # set only for Blender and its children
                process.kill()
                killed_processes.append(process)
    shutil.rmtree(directory, ignore_errors=True)
    psutil.wait_procs(killed_processes, timeout=1)
    shutil.rmtree(directory, ignore_errors=True)  # files written before the processes exited


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # batch systems send it to every process of a job
    sys.stdin.read()
    reap_directory(sys.argv[1])
