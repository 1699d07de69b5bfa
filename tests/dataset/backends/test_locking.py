import subprocess
import sys

import pytest

from longflow.dataset.backends import s3_lease
from longflow.dataset.backends.locations import list_directory, parse_location, write_file
from longflow.dataset.backends.locking import lock_location
from longflow.errors import LongflowError
from longflow.io.locking import LockHeldError
from support.processes import wait_until

HOLD_LOCK_SCRIPT = """
import sys
from pathlib import Path
from longflow.dataset.backends.locking import lock_location
with lock_location(Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_local_lock_is_exclusive_and_released_on_process_death(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK_SCRIPT, tmp_path], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(LockHeldError, match=tmp_path.name), lock_location(tmp_path):
            pass
        with lock_location(tmp_path, filename=".other.lock"):
            holder.kill()
    with lock_location(tmp_path):
        pass
    assert list_directory(tmp_path) == []


def test_renewed_lease_raises_lock_held_error(bucket, monkeypatch):
    monkeypatch.setattr(s3_lease, "RENEWALS_PER_LEASE", 300)
    directory = parse_location(bucket)
    with lock_location(directory), pytest.raises(LockHeldError), lock_location(directory):
        pass
    assert list_directory(directory) == []


def test_expired_lease_is_acquired(bucket, monkeypatch):
    directory = parse_location(bucket)
    write_file(directory / ".lock", b"lease of a killed process")
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 1)
    with lock_location(directory):
        assert (directory / ".lock").read_bytes() != b"lease of a killed process"


@pytest.mark.parametrize("is_retried", [True, False], ids=["retry gets 412", "request fails"])
def test_lease_survives_lost_replies(bucket, monkeypatch, is_retried):
    monkeypatch.setattr(s3_lease, "RENEWALS_PER_LEASE", 3000)
    directory, send_request, applied_writes = parse_location(bucket), s3_lease.send_request, []

    def drop_replies(method, *arguments, **parameters):
        response = send_request(method, *arguments, **parameters)
        if "IfMatch" in parameters or (is_retried and "IfNoneMatch" in parameters):
            applied_writes.append(response)
            if is_retried:
                return send_request(method, *arguments, **parameters)
            if len(applied_writes) == 1:
                raise LongflowError("The request timed out.")
        return response

    monkeypatch.setattr(s3_lease, "send_request", drop_replies)
    with lock_location(directory):
        wait_until(lambda: len(applied_writes) > 3, "further renewals")
        write_file(directory / "shard", b"data")
    assert [entry.name for entry in list_directory(directory)] == ["shard"]


def test_writes_fail_after_the_lease_is_lost(bucket, monkeypatch):
    monkeypatch.setattr(s3_lease, "RENEWALS_PER_LEASE", 300)
    directory = parse_location(bucket)
    with lock_location(directory):
        write_file(directory / ".lock", b"lease of the next holder")
        wait_until(lambda: min(s3_lease._write_deadlines.values()) == 0, "the renewal to fail")
        with pytest.raises(LongflowError, match="lock expired"):
            write_file(directory / "shard", b"late")
    assert [entry.read_bytes() for entry in list_directory(directory)] == [b"lease of the next holder"]
