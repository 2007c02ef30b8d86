"""Finding out which user holds the other end of a TCP connection within this machine.

This module imports only the standard library, so that a server in another venv can use it too.
"""

import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

Address = Sequence[Any]
"""A host and a port, as `getsockname` returns them."""

# These are from sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ALL = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI4s16s16sIII")
_REPLY = struct.Struct("=xBxx48x12xII")


def peer_uid(client: Address, server: Address) -> int | None:
    """Return the user who holds the client's end of a connection, or None if that cannot be told."""
    try:
        state, uid, inode = _ask_kernel(client, server)
    except OSError:  # Only Linux has sock_diag.
        return os.geteuid() if _is_listed_by_lsof(client, server) else None
    # A socket that its process has closed has no inode, and is reported as root's. If the client's socket is gone, the
    # kernel reports one that listens on the same port.
    return uid if inode and state != _TCP_LISTEN else None


def listener_uid(host: str, port: int) -> int | None:
    """Return the user who listens at an IPv4 address, or None if that cannot be told."""
    try:
        return _ask_kernel((host, port), ("0.0.0.0", 0))[1]
    except OSError:
        return None


def _ask_kernel(own: Address, other: Address) -> tuple[int, ...]:
    """Return the state, user and inode of the socket with these two ends, without listing the machine's others."""
    if sys.platform != "linux":
        raise OSError("This is not Linux.")
    family = socket.AF_INET6 if ":" in own[0] else socket.AF_INET
    hosts = [socket.inet_pton(family, host.partition("%")[0]) for host in (own[0], other[0])]
    ports = struct.pack("!HH", own[1], other[1])
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL, ports, *hosts, 0, _ALL, _ALL)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        reply = kernel.recv(8192)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:  # The kernel knows no such socket, or cannot search.
        raise OSError("The kernel did not find the socket.")
    return _REPLY.unpack_from(reply, _HEADER.size)


def _is_listed_by_lsof(client: Address, server: Address) -> bool:
    """Return True if one of this user's processes holds the client's end."""
    ends = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port, *_ in (client, server)]
    command = ["lsof", "-nPw", "-Fn", "-a", "-u", str(os.geteuid()), f"-iTCP:{client[1]}"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return "n" + "->".join(ends) in listed.splitlines()
