"""Mutual exclusion on S3: a lease object that a thread renews with conditional writes."""

import logging
import math
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from longflow.dataset.backends.s3_client import send_request, use_client
from longflow.errors import LongflowError
from longflow.io.locking import LockHeldError

LEASE_SECONDS = 60.0
RENEWALS_PER_LEASE = 12
_MAX_WRITE_ATTEMPTS = 3

log = logging.getLogger(__name__)

# By lease ID, the time after which this process must not write, because another may acquire the lease.
_write_deadlines: dict[str, float] = {}
if sys.platform != "win32":  # Windows has no fork
    os.register_at_fork(after_in_child=_write_deadlines.clear)


def send_write_request(method: str, bucket: str, key: str, **parameters: Any) -> Any:
    """Send a request that modifies an object. Raise LongflowError if a lease of this process has expired."""
    if time.time() > min(_write_deadlines.values(), default=math.inf):
        raise LongflowError(
            f"The lock expired before s3://{bucket}/{key} was written. Run the command again."
        )
    return send_request(method, bucket, key, **parameters)


@contextmanager
def hold_lease(bucket: str, key: str, wait: bool, message: str) -> Iterator[None]:
    """Hold the lease stored at `key`, waiting for the lease of a terminated process to expire.

    Unless `wait`, raise LockHeldError(message) if another process is renewing the lease.
    """
    lease_id, released = secrets.token_hex(), threading.Event()
    etag: str | None = _acquire_lease(bucket, key, lease_id, wait, message)
    write_seconds = LEASE_SECONDS / 2  # the other half lets requests in flight complete
    _write_deadlines[lease_id] = time.time() + write_seconds

    def renew_lease() -> None:
        nonlocal etag
        while etag and not released.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            request_time = time.time()
            with suppress(LongflowError):  # the next renewal may succeed
                etag = _put_lease(bucket, key, lease_id, IfMatch=etag)
                _write_deadlines[lease_id] = request_time + write_seconds if etag else 0

    renewal_thread = threading.Thread(target=renew_lease, name="lease", daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        if time.time() < _write_deadlines.pop(lease_id):
            send_write_request("delete_object", bucket, key)


def _acquire_lease(bucket: str, key: str, lease_id: str, wait: bool, message: str) -> str:
    """Return the ETag of the acquired lease. Ages use only the server's clock, so skew has no effect."""
    initial_etag = None
    while not (etag := _put_lease(bucket, key, lease_id, IfNoneMatch="*")):
        with suppress(FileNotFoundError):  # released since the previous request
            response = send_request("head_object", bucket, key)
            server_time = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
            is_expired = (server_time - response["LastModified"]).total_seconds() > LEASE_SECONDS
            if is_expired and (etag := _put_lease(bucket, key, lease_id, IfMatch=response["ETag"])):
                break
            if not initial_etag:
                initial_etag = response["ETag"]
                log.info(
                    "The lock s3://%s/%s is held. If its process has terminated, it expires within %d s.",
                    *(bucket, key, LEASE_SECONDS),
                )
            if response["ETag"] != initial_etag and not wait:
                raise LockHeldError(message)
            time.sleep(min(LEASE_SECONDS / RENEWALS_PER_LEASE, 0.5))
    return etag


def _put_lease(bucket: str, key: str, lease_id: str, **precondition: str) -> str | None:
    """Write the lease object and return its new ETag, or None if the lease is not `lease_id`'s to write.

    A precondition also fails after a write of this holder whose reply was lost, so the object decides. These
    conditional writes are safe after the write deadline.
    """
    body = f"{lease_id} {secrets.token_hex()}".encode()  # the ETag hashes it, and must change on each write
    for _ in range(_MAX_WRITE_ATTEMPTS):
        with suppress(FileExistsError, FileNotFoundError):
            return str(send_request("put_object", bucket, key, Body=body, **precondition)["ETag"])
        try:
            # In this order, another holder's ETag is never taken for this holder's.
            etag = str(send_request("head_object", bucket, key)["ETag"])
            with use_client(bucket, key) as client:
                stored_body = client.cat_file(f"{bucket}/{key}")
        except FileNotFoundError:
            return None
        if stored_body == body:
            return etag
        if not stored_body.startswith(lease_id.encode()):
            return None
        precondition = {"IfMatch": etag}
    raise LongflowError(
        f"The server rejected {_MAX_WRITE_ATTEMPTS} conditional writes of s3://{bucket}/{key}."
    )
