"""Running the `gym` command inside the test's process, with the isolation that a process of its own would give."""

import contextlib
import contextvars
import functools
import gc
import linecache
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

_PROGRAMS = distribution("gym-core").entry_points.select(group="console_scripts")


def run_in_process(command, temporary_root, input="", is_terminal=False, cwd=".", env=None):
    """Call the command's entry point, and return what `subprocess.run` would have returned.

    The command sees none of the modules that the test has imported from below `temporary_root`.
    """
    main = _PROGRAMS[Path(command[0]).name].load()
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdin,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdout,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stderr,
    ):
        stdin.write(input)
        stdin.seek(0)
        with (
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, env or {}, clear=env is not None),
            mock.patch.object(sys, "argv", command),
            mock.patch.object(tempfile, "tempdir", None),  # So that TMPDIR is read again.
            _fresh_imports(temporary_root),
            _redirected("stdin", 0, stdin) as keyboard,
            _redirected("stdout", 1, stdout),
            _redirected("stderr", 2, stderr),
            _default_reporting(),
            _restored_signals(),
            _separate_garbage(),
        ):
            keyboard.isatty = lambda: is_terminal
            try:
                contextvars.Context().run(main)
            except SystemExit as ending:
                status = ending.code
        if status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            raise KeyboardInterrupt  # The command has handled a signal that was meant for pytest.
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


@contextlib.contextmanager
def restored_imports(temporary_root):
    """Restore `sys.path` afterwards, and forget the modules that were imported from below `temporary_root`."""
    path, before = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        for name in _modules_below(temporary_root, sys.modules.keys() - before):
            del sys.modules[name]
        sys.path[:] = path


def _modules_below(folder, names):
    found, elsewhere = [], _modules_elsewhere(folder)
    for name in names:
        module = sys.modules.get(name)
        if elsewhere.get(name) is module:
            continue
        attributes = getattr(module, "__dict__", {})  # Asking for `__file__` would load a lazy module.
        if str(folder) in str(attributes.get("__file__") or attributes.get("__spec__")):
            found.append(name)
        else:
            elsewhere[name] = module
    return found


@functools.cache
def _modules_elsewhere(folder):
    """Return the record, by name, of the thousands of modules that are already known not to lie below a folder."""
    return {}


@contextlib.contextmanager
def _fresh_imports(temporary_root):
    hidden = {name: sys.modules.pop(name) for name in _modules_below(temporary_root, list(sys.modules))}
    linecache.clearcache()
    try:
        with restored_imports(temporary_root):
            given = [str(Path(one).absolute()) for one in os.environ.get("PYTHONPATH", "").split(os.pathsep) if one]
            sys.path[:] = given + [one for one in sys.path if not one.startswith(str(temporary_root))]
            yield
    finally:
        sys.modules.update(hidden)


@contextlib.contextmanager
def _redirected(name, descriptor, file):
    """Point a standard stream at a file. The descriptor is redirected too, since child processes inherit it."""
    saved = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    # It is never closed, because a library that the command imports may keep it for its log.
    mode = "r" if name == "stdin" else "w"
    stream = os.fdopen(descriptor, mode, buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
    try:
        with mock.patch.object(sys, name, stream):
            yield stream
    finally:
        stream.flush()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def _default_reporting():
    """Take pytest's handlers away, so that logs, warnings and the errors of threads reach stderr as a user's do."""
    root = logging.getLogger()
    level = root.level
    with (
        mock.patch.object(root, "handlers", []),
        mock.patch.object(threading, "excepthook", threading.__excepthook__),
        mock.patch.object(sys, "unraisablehook", sys.__unraisablehook__),
        warnings.catch_warnings(),
    ):
        for category in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        warnings.showwarning = lambda *warning: sys.stderr.write(warnings.formatwarning(*warning[:4]))
        try:
            yield
        finally:
            root.setLevel(level)


@contextlib.contextmanager
def _restored_signals():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _separate_garbage():
    """Keep the finalizers of earlier tests' objects from writing into the command's output."""
    thresholds = gc.get_threshold()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
