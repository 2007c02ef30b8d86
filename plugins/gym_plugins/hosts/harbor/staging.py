"""Putting files into a machine by way of a temporary folder of the host's."""

import asyncio
import contextlib
import errno
import tempfile
from collections.abc import Callable
from pathlib import Path

from gym_core import Unavailable, Workspace

_HOST_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO)


async def put_staged(workspace: Workspace, fill: Callable[[Path], Path], path: str) -> None:
    """Make `path` a copy of the folder that `fill` builds in a temporary one and returns.

    A fault of the host's disk raises `Unavailable`, since an `OSError` means that the model has wrecked its machine.
    """
    with contextlib.ExitStack() as stack:
        try:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gym-task-"))
            folder = await asyncio.to_thread(fill, Path(scratch))
        except OSError as error:
            if error.errno in _HOST_FAULTS:
                raise Unavailable(f"Cannot write to this machine's temporary folder: {error}") from None
            raise
        await workspace.put(folder, path)
