"""The exception for failures that a user can correct. Blender imports this module: standard library only."""

import errno


class LongflowError(Exception):
    """Invalid input or a failed job. The message names the cause and the fix; commands print no traceback."""


def is_out_of_space(error: BaseException) -> bool:
    """Return whether `error` reports a full disk, an exceeded quota or a file size limit."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
