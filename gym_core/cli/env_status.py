"""`gym env status` and `gym env stop`."""

import contextlib
import os
import signal
import time

from gym_core.cli.parser import Call
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json, tell
from gym_core.errors import GymError
from gym_core.files import cache_folder
from gym_core.nemo.head import Register, statuses
from gym_core.plan.configuration import collector_settings

_PATIENCE_SECONDS = 60


def status(call: Call) -> int:
    settings = collector_settings(call.keywords)
    found = statuses(settings)
    if call.json:
        show_json(found)
    elif found:
        columns = ("process_name", "server_type", "name", "url", "pid", "status")
        rows = [[*(str(one[key]) for key in columns), f"{one['uptime_seconds']:.0f} s"] for one in found]
        show(format_table(("NAME", "TYPE", "IMPLEMENTATION", "URL", "PID", "STATUS", "UP"), rows))
    else:
        ports = Register(cache_folder(settings.cache_dir)).running().values()
        show(f"No servers are running at head port {settings.head_server.port}.{_elsewhere(sorted(ports))}")
    return 0


def stop(call: Call) -> int:
    keywords = dict(call.keywords)
    everything = keywords.pop("all", False)
    settings = collector_settings(keywords)
    register, wanted = Register(cache_folder(settings.cache_dir)), settings.head_server.port
    running = register.running()
    is_only = len(running) == 1 and "head_server" not in settings.model_fields_set
    chosen = {pid for pid, port in running.items() if everything or is_only or port == wanted}
    if not chosen:
        if statuses(settings):
            raise GymError(
                f"The servers at head port {wanted} were not started by your gym env start. Stop them there."
            )
        show(f"No servers are running at head port {wanted}.{_elsewhere(sorted(running.values()))}")
        return 0
    _signal(chosen, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (left := chosen & register.running().keys()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if left:
        tell(f"They did not stop within {_PATIENCE_SECONDS} s, and were killed.")
        _signal(left, signal.SIGKILL)
    show(f"Stopped the servers at head port {', '.join(str(running[pid]) for pid in sorted(chosen))}.")
    return 0


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _elsewhere(ports: list[int]) -> str:
    return f" Some are at +head_server.port={' and '.join(map(str, ports))}." if ports else ""
