"""This process's one connection to Ray, made without telling anybody else about it."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import ray

from gym_core import GymError

_CONNECT_SECONDS = 10
_STORE_BYTES = 256 * 2**20  # Ray's default is a third of the memory. Only messages on their way are in it.
_LONGEST_TEMP_PATH = 24  # Ray adds about 80 bytes to name a Unix socket, whose path has 107 at most.
# The pipe closes however this process ends, even by kill -9. The pause lets Ray's processes end first.
_REMOVE_AT_THE_END = 'exec 3<&0; (read _ <&3; sleep 2; rm -rf -- "$0") &'


class Connection:
    def __init__(self) -> None:
        # A local Ray's processes die with the thread that has started them.
        self._thread = ThreadPoolExecutor(1, "gym-ray")
        self._cleanup = contextlib.ExitStack()

    async def open(self, address: str | None, cores: int | None) -> None:
        """Connect to a cluster, or start a local Ray.

        A connection that the program has made itself is used as it is.
        """
        if ray.is_initialized():
            return
        try:
            await asyncio.wrap_future(self._thread.submit(_connect, address, cores, self._cleanup))
        except Exception as error:
            what = f"reach the Ray cluster at {address}" if address else "start Ray"
            raise GymError(f"Cannot {what}: {error}") from error

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._cleanup.close))
        self._thread.shutdown(wait=False)


def _connect(address: str | None, cores: int | None, cleanup: contextlib.ExitStack) -> None:
    with (
        _variables(RAY_USAGE_STATS_ENABLED="0"),
        # It would print a stack trace on SIGTERM, which is how a scheduler asks a run to stop.
        mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Ray records the command line, which may hold a key.
        mock.patch("ray._private.utils.get_entrypoint_name", return_value="gym"),
    ):
        if address and address != "local":
            cleanup.callback(ray.shutdown)
            _join(address)
        else:
            folder = cleanup.enter_context(_private_folder())
            cleanup.callback(_reload_authentication)  # The process may go on to join a cluster with another token.
            cleanup.callback(ray.shutdown)
            _start(cores, folder)


def _join(address: str) -> None:
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:  # Ray itself would try for many minutes.
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    ray.init(address, logging_level=logging.ERROR)


def _start(cores: int | None, folder: Path) -> None:
    with (
        # Every user of the machine can reach loopback. Ray's processes inherit the token, and this one caches it.
        _variables(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)),
        # Its name misleads: on any system, it makes a node listen on loopback.
        _variables(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # That server asks cloud metadata services where it is, even with usage statistics and the dashboard off.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        _reload_authentication()
        ray.init(
            "local",
            num_cpus=cores,
            num_gpus=0,
            object_store_memory=_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=str(folder / "ray"),  # Ray opens the folder that it is given to all users.
        )


@contextlib.contextmanager
def _variables(**values: str) -> Iterator[None]:
    """Set environment variables during a block.

    `mock.patch.dict` would end by removing all variables and setting them again, while Ray's threads read them.
    """
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


def _reload_authentication() -> None:
    """Make Ray read RAY_AUTH_MODE and RAY_AUTH_TOKEN again, since it caches both for the life of the process."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Make a folder that only this user can enter. It is removed just after the block, or this process, has ended."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    is_usable = len(os.fsencode(parent)) <= _LONGEST_TEMP_PATH and Path(parent).is_dir()
    folder = Path(tempfile.mkdtemp(prefix="gym-", dir=parent if is_usable else "/tmp")).absolute()
    with subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_AT_THE_END, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield folder
