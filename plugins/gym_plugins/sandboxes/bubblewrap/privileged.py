"""The steps in setting up a machine that bubblewrap has no arguments for. They need capabilities in its namespaces.

This file runs as a program of its own, since only a process with one thread may enter a namespace. It imports only the
standard library, and does so before it enters one. Its argument is a JSON list of steps, each a function's name and its
arguments. It writes a full stop when it has done them, and then "moved" if a step raised `Moved`.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import struct
import sys

_READ_ONLY, _NO_SETUID, _NO_DEVICES, _BIND = 1, 2, 4, 4096
_OPEN_TREE, _MOVE_MOUNT = 428, 429  # On every architecture.
_CLONE, _EMPTY_PATH, _RECURSIVE, _BOTH_PATHS_EMPTY = 1, 0x1000, 0x8000, 0x44
_AF_INET, _SOCK_DGRAM, _ADD_ROUTE, _ROUTE_UP, _ROUTE_REJECT = 2, 2, 0x890B, 1, 0x200


class Moved(Exception):
    """A program moved or replaced a folder while it was being pinned."""


def enter(namespace: int) -> None:
    _call("setns", namespace, 0)


def show_folder(folder: str, empty: str, has_mounts: bool) -> None:
    """Keep the sockets and named pipes in a folder of the host's from leading to the host's programs.

    A read-only mount does not stop a program from connecting. An overlay does, because it has inodes of its own. It
    also takes its top folder's mode from `empty`. Where there can be no overlay, those that exist now are covered.
    """
    if not has_mounts:  # An overlay would leave them out.
        with contextlib.suppress(OSError):
            return _mount("overlay", folder, _READ_ONLY | _NO_SETUID | _NO_DEVICES, f"lowerdir={empty}:{folder}")
    folders = [folder]
    while folders:
        try:
            entries = list(os.scandir(parent := folders.pop()))
        except FileNotFoundError:
            continue
        except PermissionError:  # A program might still reach what is in it, by name.
            _mount(empty, parent, _BIND)
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not (entry.is_symlink() or entry.is_file()):
                with contextlib.suppress(FileNotFoundError):
                    _mount("/dev/null", entry.path, _BIND)
    return None


def reject(networks: list[tuple[int, int]]) -> None:
    """Add a route that refuses packets for each IPv4 network, which is given as its address and its mask."""
    control = _call("socket", _AF_INET, _SOCK_DGRAM, 0)
    for address, mask in networks:
        fields = (struct.pack("H2x4s8x", _AF_INET, number.to_bytes(4, "big")) for number in (address, 0, mask))
        fcntl.ioctl(control, _ADD_ROUTE, struct.pack("8x16s16s16sH62x", *fields, _ROUTE_UP | _ROUTE_REJECT))


def pin(namespaces: list[int], root: int, folders: list[str]) -> None:
    """Mount each folder on itself in each mount namespace, so that no program in one can move or remove it.

    `root` is the folder that they all see as `/`. `folders` lists their movable parents too, parents first.
    """
    pinned = set()
    try:
        for namespace in namespaces:
            enter(namespace)
            opened = dict[str, int]()
            for path in folders:
                parent, _, name = path.rpartition("/")
                flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
                folder = opened[path] = os.open(name if parent in opened else path, flags, dir_fd=opened.get(parent))
                tree = _call("syscall", _OPEN_TREE, folder, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)
                _call("syscall", _MOVE_MOUNT, tree, b"", folder, b"", _BOTH_PATHS_EMPTY)
                pinned.add((path, os.fstat(folder).st_dev, os.fstat(folder).st_ino))
        for path, device, inode in sorted(pinned):
            parent, _, name = f".{path}".rpartition("/")
            folder = os.open(parent, os.O_DIRECTORY, dir_fd=root)
            os.listdir(folder)  # noqa: PTH208 (this waits for a rename that began before the mount)
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if (found.st_dev, found.st_ino) != (device, inode):
                raise Moved
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise Moved from None
        raise


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), os.fsencode(source), flags, options.encode())


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    if (result := getattr(ctypes.CDLL(None, use_errno=True), function)(*words)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return int(result)


def main() -> None:
    try:
        for name, *arguments in json.loads(sys.argv[1]):
            globals()[name](*arguments)
    except Moved:
        os.write(1, b".moved")
    except OSError as error:
        os.write(2, f"the step '{name}' failed: {error}".encode())
    else:
        os.write(1, b".")


if __name__ == "__main__":
    main()
