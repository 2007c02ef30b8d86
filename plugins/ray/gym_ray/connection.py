"""This process's one connection to Ray, made without telling anybody else about it."""

import asyncio
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from urllib.parse import urlsplit

import ray

from gym_core import GymError

_CONNECT_SECONDS = 10
_STORE_BYTES = 256 * 2**20  # Ray's default is a third of the memory. Only messages on their way are in it.


class Connection:
    def __init__(self) -> None:
        # A local Ray's processes die with the thread that has started them.
        self._thread = ThreadPoolExecutor(1, "gym-ray")
        self._is_ours = False

    async def open(self, address: str | None, cores: int | None) -> None:
        """Without an address, start a local Ray. A connection that the program has made itself is used as it is."""
        if ray.is_initialized():
            return
        self._is_ours = True
        try:
            await asyncio.wrap_future(self._thread.submit(_connect, address, cores))
        except Exception as error:
            what = f"reach the Ray cluster at {address}" if address else "start Ray"
            raise GymError(f"Cannot {what}: {error}") from error

    async def close(self) -> None:
        if self._is_ours:
            await asyncio.wrap_future(self._thread.submit(ray.shutdown))
        self._thread.shutdown(wait=False)


def _connect(address: str | None, cores: int | None) -> None:
    with (
        mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        # It would print a stack trace on SIGTERM, which is how a scheduler asks a run to stop.
        mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Ray records the command line, which may hold a key.
        mock.patch("ray._private.utils.get_entrypoint_name", return_value="gym"),
    ):
        if address and address != "local":
            _join(address)
        else:
            _start(cores)


def _join(address: str) -> None:
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:  # Ray itself would try for many minutes.
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    ray.init(address, logging_level=logging.ERROR)


def _start(cores: int | None) -> None:
    with (
        # Its name misleads: on any system, it makes a node listen on loopback.
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # That server asks cloud metadata services where it is, even with usage statistics and the dashboard off.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=cores,
            num_gpus=0,
            object_store_memory=_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )
