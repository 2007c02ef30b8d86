"""The entry point: parse, dispatch, and turn every ending into a message and an exit status."""

import contextlib
import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

from gym_core.cli.parser import NoCommand, parse
from gym_core.cli.terminal import LogHandler, show, tell
from gym_core.errors import GymError, UsageError, describe
from gym_core.masking import MaskedStream, kept_secrets, scrub


def main(words: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000, 10, 10)  # By default, the collector keeps going through thousands of live episodes.
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1 and number == signal.SIGINT:  # What is stored is safe, so a second Ctrl-C need not wait.
            os._exit(128 + number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        with contextlib.redirect_stdout(MaskedStream(sys.stdout)), contextlib.redirect_stderr(MaskedStream(sys.stderr)):
            status = _dispatch(sys.argv[1:] if words is None else words)
    except KeyboardInterrupt:
        status = 128 + (received[0] if received else signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    gc.freeze()  # The system frees it all sooner than a last collection would.
    sys.exit(status)


def nemo_script() -> NoReturn:
    """Run one of NeMo Gym's older programs, such as `ng_run`, as the `gym` command that replaces it."""
    from gym_core.nemo.scripts import replacement

    program = Path(sys.argv[0]).name
    command = replacement(program)
    tell(f"Warning: `{program}` is deprecated; use `gym {command}` instead.")
    main([*command.split(), *sys.argv[1:]])


def _dispatch(words: Sequence[str]) -> int:
    verbose = False
    try:
        call = parse(words)
        verbose = call.verbose
        messages = LogHandler(verbose)
        logging.basicConfig(level=logging.DEBUG if verbose else logging.INFO, handlers=[messages], format="%(message)s")
        return call.command.handler(call)
    except NoCommand as overview:
        show(str(overview))
        return 0 if overview.asked else 1
    except BrokenPipeError:
        raise
    except Exception as error:
        secrets = kept_secrets()
        if verbose:
            tell(scrub(traceback.format_exc(), secrets))
        unexpected = f"{describe(error)}{'' if verbose else ' (-v shows the traceback)'}"
        tell(f"Error: {scrub(str(error) if isinstance(error, GymError) else unexpected, secrets)}")
        return 2 if isinstance(error, UsageError) else 1
