"""The per-process S3 client. It reads its endpoint and credentials from the standard AWS configuration.

s3fs and its dependencies take half a second to import, so they are imported on the first request.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from longflow.errors import LongflowError

MAX_CONCURRENT_REQUESTS = 32
_FAILED_CONDITION_CODES = ("PreconditionFailed", "ConditionalRequestConflict")


@contextmanager
def use_client(bucket: str, key: str) -> Iterator[Any]:
    """Yield this process's `S3FileSystem`, and translate the errors of its requests for `key`.

    A missing object raises FileNotFoundError, a failed precondition FileExistsError, and any other failure
    LongflowError. Messages omit the client's error text, which may contain a credential.
    """
    from aiohttp import ClientError
    from botocore.exceptions import BotoCoreError

    url = f"s3://{bucket}/{key}"
    try:
        yield _create_client(os.getpid())
    except FileNotFoundError as error:
        if _get_error_code(error) == "NoSuchBucket":
            raise LongflowError(f"There is no bucket s3://{bucket}. Create it first.") from None
        raise
    except (BotoCoreError, ClientError, OSError, ValueError) as error:
        error_code = _get_error_code(error)
        if error_code in _FAILED_CONDITION_CODES:
            raise FileExistsError(url) from None
        raise LongflowError(
            f"The request for {url} failed: {error_code or type(error).__name__}. Check the server, "
            "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and run the command again."
        ) from None


def send_request(method: str, bucket: str, key: str, **parameters: Any) -> Any:
    """Call the S3 API `method`, such as "head_object", on one object and return the response."""
    with use_client(bucket, key) as client:
        return client.call_s3(method, Bucket=bucket, Key=key, **parameters)


@cache
def _create_client(process_id: int) -> Any:
    """Create one client per process. Without credentials it is anonymous, which public buckets allow.

    A forked child keeps its parent's client in the cache: finalizing it would close their shared sockets.
    """
    from aiobotocore.session import AioSession
    from fsspec.asyn import get_loop, sync
    from s3fs import S3FileSystem

    session = AioSession()  # caches the credentials, so that they are looked up once
    return S3FileSystem(
        session=session,
        anon=sync(get_loop(), session.get_credentials) is None,
        use_listings_cache=False,  # other processes write concurrently
        skip_instance_cache=True,
        config_kwargs={"max_pool_connections": MAX_CONCURRENT_REQUESTS},
    )


def _get_error_code(error: Exception) -> str | None:
    """Return the S3 error code of the response that caused `error`, if any."""
    error_code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return error_code
