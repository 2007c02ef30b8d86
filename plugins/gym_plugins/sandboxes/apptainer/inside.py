"""A program that enters a container's namespaces, to set it up, copy files or start a command.

It is a program of its own, since only a process with one thread may enter a namespace. The user who has started the
container has every capability there. A command has none over the container, since it gets a user namespace of its own.

Its arguments are a function's name, a descriptor from which to read that function's keywords, and a command. It writes
a full stop once nothing can go wrong that would be the sandbox's fault.
"""

# Importing pathlib would slow the start of every command.
# ruff: noqa: PTH102, PTH103, PTH108, PTH112, PTH115, PTH116, PTH118, PTH119, PTH120, PTH123, PTH211

import contextlib
import ctypes
import errno
import marshal
import os
import resource
import signal
import stat
import struct
import sys
import warnings  # noqa: F401 (os.execvpe imports it)

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_PID = 0x20000, 0x8000000, 0x10000000, 0x20000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC, _REMOUNT, _BIND = 1, 2, 4, 8, 32, 0x1000
_RECURSIVE, _PRIVATE, _DETACH = 0x4000, 0x40000, 2
_SIGNAL_AT_PARENTS_END, _SET_NAME, _DROP_CAPABILITY, _NO_NEW_PRIVILEGES = 1, 15, 24, 38
_SET_SECCOMP, _SECCOMP_FILTER = 22, 2
_ROOT_CAPABILITIES = (1, 3, 4, 5, 6, 7)
"""These let root pass over the modes of the container's files, send signals, and set its ids."""
_CHOWN_CALLS = {"x86_64": (92, 93, 94, 260), "aarch64": (54, 55)}
_DEVICES = ("null", "zero", "random", "urandom", "tty", "pts")
_OWN_MOUNTS = ("/", "/proc", "/dev", *(f"/dev/{name}" for name in _DEVICES))
_INODES_PER_MB = 256
_LIBC = ctypes.CDLL(None, use_errno=True)


def probe() -> None:
    """Fail unless this user can have a user namespace inside another."""
    for _ in range(2):
        _become(os.open("/proc", os.O_PATH), 1, 1)
    os.write(1, b".")


def prepare(process: int, host_paths: list[str], files: dict[str, bytes], low_ports: bool) -> None:
    """Remove each mount that was not asked for, whatever a site's settings have added, and write `files`."""
    _enter(process)
    _mount("", "/", _RECURSIVE | _PRIVATE)
    shown = tuple(f"{os.path.realpath(path)}/" for path in host_paths)
    for place in sorted(_mount_points()):
        if f"{place}/".startswith(shown):
            _make_read_only(place)  # Apptainer leaves the mounts inside a read-only folder writable.
        while not f"{place}/".startswith(shown) and place not in _OWN_MOUNTS and place in _mount_points():
            _call("umount2", os.fsencode(place), _DETACH)
    for path, content in files.items():
        if os.path.isdir(os.path.dirname(path)) and not f"{path}/".startswith(shown):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            _write(path, content)
    if low_ports:
        _write("/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0")
    os.write(1, b".")


def seal_workspace(process: int, work: str, disk_mb: int) -> None:
    """Make everything read-only but `work`, /tmp and /dev/shm, which share one disk."""
    _enter(process)
    _mount_disk(disk := os.path.dirname(work), disk_mb)
    os.mkdir(work)
    for place in ("/tmp", "/dev/shm"):
        os.makedirs(place, exist_ok=True)
        os.mkdir(folder := f"{disk}/{os.path.basename(place)}")
        _mount(folder, place, _BIND | _RECURSIVE)
    _make_read_only("/")
    _make_read_only("/dev")
    os.write(1, b".")


def seal_machine(process: int, folders: list[str], pinned: list[str], disk_mb: int) -> None:
    """Make `folders` and `pinned`, which no program can then move, and leave `disk_mb` of free space."""
    _enter(process)
    for path in (*folders, *pinned):
        os.makedirs(path, exist_ok=True)
    for path in pinned:
        _mount(path, path, _BIND | _RECURSIVE)
    # Apptainer keeps /dev and the root's writable layer on one tmpfs, whose size only the site can configure.
    disk = os.statvfs("/dev")
    size = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk_mb << 20)
    inodes = disk.f_files - disk.f_ffree + disk_mb * _INODES_PER_MB
    _mount("", "/dev", _REMOUNT | _NO_SETUID, f"size={size},nr_inodes={inodes}")
    if (root := os.statvfs("/")).f_blocks * root.f_frsize != size:
        raise OSError("the limit on disk does not hold, since Apptainer's writable layer is not on its session's tmpfs")
    os.write(1, b".")


def protect(process: int, paths: list[str], disk_mb: int) -> None:
    """Cover each path with a new disk. A namespace that `hold` has made already keeps what was there."""
    _enter(process)
    for path in paths:
        _mount_disk(path, disk_mb)
    os.write(1, b".")


def copy(process: int, entries: list[tuple[str, str, int]]) -> None:
    """Copy each entry, which is a real path of the host's, a path in the container and a mode.

    The source of a link is its target, and a folder needs none. What the container refuses is reported after the stop.
    """
    host = os.open("/", os.O_PATH)
    _enter(process)
    _call("unshare", _NEW_MOUNTS)
    _call("umount2", b"/proc", _DETACH)  # A program's link could lead through it, to what other processes have open.
    for source, path, mode in entries:
        opened = os.open(source.lstrip("/"), os.O_RDONLY, dir_fd=host) if stat.S_ISREG(mode) else None
        try:
            _create(path, mode, source, opened)
        except OSError as error:
            os.write(1, os.fsencode(f".{path}: {error.strerror}"))
            return
    os.write(1, b".")


def _create(path: str, mode: int, source: str, opened: int | None) -> None:
    if stat.S_ISDIR(mode):
        os.makedirs(path, stat.S_IMODE(mode), exist_ok=True)
        return
    if os.path.isdir(path) and opened is not None:  # As in `COPY tool /usr/bin`.
        path = os.path.join(path, os.path.basename(source))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    if opened is None:
        os.symlink(source, path)
        return
    with open(opened, "rb") as original, open(path, "xb") as file:
        while chunk := original.read(1 << 20):
            file.write(chunk)
        os.fchmod(file.fileno(), mode & 0o777)


def hold(process: int) -> None:
    """Make namespaces for processes, mounts and IPC inside the container's, and keep them until the input closes.

    After the full stop comes the id that their first process has in the container.
    """
    _enter(process)
    os.close(process)
    if child := os.fork():  # Only a member of the container's PID namespace can make one inside it.
        _end_with(child)
    proc = os.open("/proc", os.O_PATH)
    _call("unshare", _NEW_PID | _NEW_MOUNTS | _NEW_IPC)
    if child := os.fork():
        _end_with(child)
    number = os.readlink("self", dir_fd=proc)
    os.close(proc)
    _mount("proc", "/proc", _NO_SETUID | _NO_DEVICES | _NO_EXEC)
    _call("prctl", _SET_NAME, b"init")  # Or `pgrep python` would find it.
    signal.signal(signal.SIGCHLD, _reap)
    os.write(1, f".{number}\n".encode())
    os.read(0, 1)


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def run(process: int, user: str, workdir: str, env: dict[str, str], limits: dict[int, int], seccomp: bytes) -> None:
    """Run the command in the namespaces that `hold` has made, and end with its exit code.

    This process does all that can fail. Programs cannot see it, so they cannot keep a command from starting.
    """
    _call("prctl", _SIGNAL_AT_PARENTS_END, signal.SIGKILL)
    if child := os.fork():  # This one stays in the command's process group, which the run kills and programs can stop.
        _end_with(child)
    _write("/proc/self/oom_score_adj", b"1000")  # When the job's memory runs out, the kernel then spares the run.
    proc = os.open("/proc", os.O_PATH)
    _enter(process)
    uid, gid, home = _account(user)
    _become(proc, uid, gid)
    _write("sys/user/max_user_namespaces", b"0", proc)
    os.close(process)
    os.close(proc)
    for capability in set(range(64)) - set(_ROOT_CAPABILITIES):
        _LIBC.prctl(_DROP_CAPABILITY, *map(ctypes.c_long, (capability, 0, 0, 0)))  # The kernel may know fewer.
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    for program in (_ignoring_chown(), seccomp):
        instructions = ctypes.create_string_buffer(program)
        _call(
            "prctl", _SET_SECCOMP, _SECCOMP_FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
        )
    for kind, limit in limits.items():
        allowed = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if allowed == resource.RLIM_INFINITY else min(limit, allowed),) * 2)
    waiting, released = os.pipe()
    if child := os.fork():
        os.setpgid(0, 0)  # It must live to collect the command, or the PID namespace could not end.
        os.write(1, b".")
        _end_with(child)
    os.close(released)
    os.read(waiting, 1)  # The full stop must come before the command's output.
    with contextlib.suppress(OSError):  # An earlier command may have removed the folder.
        os.chdir(workdir)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
        signal.signal(number, signal.SIG_DFL)
    command = sys.argv[3:]
    try:
        os.execvpe(command[0], command, {"HOME": home} | env)
    except (OSError, ValueError) as error:
        is_missing = not isinstance(error, OSError) or error.errno in (errno.ENOENT, errno.ENOTDIR)
        os.write(2, os.fsencode(f"{command[0]}: {'not found' if is_missing else error}\n"))
        os._exit(127 if is_missing else 126)


def _account(user: str) -> tuple[int, int, str]:
    """Return a user's id, group and home folder. Programs may have left anything in the place of /etc/passwd."""
    name = user.partition(":")[0]
    uid = int(name) if name.isdecimal() else {"root": 0, "nobody": 65534}.get(name, 1000)
    with contextlib.suppress(OSError, ValueError):
        for line in os.read(os.open("/etc/passwd", os.O_RDONLY | os.O_NONBLOCK), 1 << 20).decode().split("\n"):
            fields = line.split(":")
            if len(fields) == 7 and name in (fields[0], fields[2]) and "\0" not in line:
                ids = [int(one) for one in fields[2:4]]
                if all(0 <= one < 1 << 31 for one in ids):
                    return ids[0], ids[1], fields[5][:4096]
    return uid, uid, "/" if uid else "/root"


def _become(proc: int, uid: int, gid: int) -> None:
    """Move to a new user namespace, in which this process has these ids."""
    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.geteuid()} 1", "gid_map": f"{gid} {os.getegid()} 1"}
    _call("unshare", _NEW_USER)
    for name, text in maps.items():
        _write(f"self/{name}", text.encode(), proc)


def _ignoring_chown() -> bytes:
    """Return a seccomp filter under which chown succeeds and does nothing, since files can have only one owner."""
    load, if_equal, leave, succeed, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    program = [(load, 0, 0, 0)]
    for number in _CHOWN_CALLS[os.uname().machine]:
        program += [(if_equal, 0, 1, number), (leave, 0, 0, succeed)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, (leave, 0, 0, allow)))


def _enter(process: int) -> None:
    """Enter the namespaces of the process whose folder in /proc this descriptor holds open."""
    names = ["user", "ipc", "uts", "net", "pid", "mnt"]
    shared = [
        name for name in names if os.readlink(f"ns/{name}", dir_fd=process) == os.readlink(f"/proc/self/ns/{name}")
    ]
    if missing := [name for name in shared if name not in ("net", "uts")]:
        raise OSError(f"the container has no {missing[0]} namespace of its own, which apptainer.conf must allow")
    for namespace in [os.open(f"ns/{name}", os.O_RDONLY, dir_fd=process) for name in names if name not in shared]:
        _call("setns", namespace, 0)
        os.close(namespace)
    if not os.path.samestat(os.stat("/"), os.stat("root", dir_fd=process)):
        raise OSError("the container's root is not that of its mount namespace")


def _end_with(child: int) -> None:
    os.closerange(0, 16)  # The streams, and all that this program has opened.
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


def _mount_points() -> list[str]:
    with open("/proc/1/mountinfo", "rb") as file:
        return [_unescaped(line.split(b" ")[4]) for line in file]


def _unescaped(path: bytes) -> str:
    first, *rest = path.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest))


def _make_read_only(place: str) -> None:
    kept = os.statvfs(place).f_flag & (_NO_SETUID | _NO_DEVICES | _NO_EXEC)  # The kernel refuses to drop these.
    _mount("", place, _REMOUNT | _BIND | _READ_ONLY | kept)


def _mount_disk(path: str, disk_mb: int) -> None:
    os.makedirs(path, exist_ok=True)
    _mount("tmpfs", path, _NO_SETUID | _NO_DEVICES, f"size={disk_mb}m,nr_inodes={disk_mb * _INODES_PER_MB}")


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), os.fsencode(source), flags, options.encode())


def _write(path: str, content: bytes, folder: int | None = None) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=folder), "wb") as file:
        file.write(content)


def _call(function: str, *arguments: int | bytes) -> None:
    if getattr(_LIBC, function)(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)) < 0:
        raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")


def main() -> None:
    sys.meta_path.clear()  # Inside the container, an import would load a program's files.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    with open(int(sys.argv[2]), "rb") as file:
        keywords = marshal.load(file)
    try:
        globals()[sys.argv[1]](**keywords)
    except OSError as error:
        os.write(2, os.fsencode(f"the step '{sys.argv[1]}' failed: {error}"))
    os._exit(0)


if __name__ == "__main__":
    main()
