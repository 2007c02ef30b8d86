"""The commands that are about gym-core itself: `gym dev test`, `gym dev reinstall` and `gym --version`."""

import json
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import importlib_metadata

import gym_core
from gym_core.cli import flags
from gym_core.cli.flags import argument
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import show, show_json
from gym_core.errors import GymError
from gym_core.masking import scrub

_DEPENDENCIES = ("pydantic", "aiohttp", "hydra-core", "pluggy", "torch", "transformers", "openai", "ray")


@command(
    "Run gym-core's own tests, in a checkout.",
    "gym dev test tests/registry -- -k shadow",
    argument("arguments", "For pytest. Put -- before any that starts with a dash.", nargs="*"),
)
def dev_test(call: Call) -> int:
    folders = (Path.cwd(), *Path.cwd().parents, Path(__file__).parents[2])
    checkout = next((one for one in folders if (one / "gym_core").is_dir() and (one / ".ci").is_dir()), None)
    if checkout is None:
        raise GymError(
            "gym-core's tests are not installed with it. Run this in a clone; for a plugin, use gym env test."
        )
    here = Path.cwd() if Path.cwd().is_relative_to(checkout) else checkout
    arguments = call.keywords.get("arguments", [])
    return subprocess.call([sys.executable, "-m", "pytest", *arguments], cwd=here if arguments else checkout)


@command(
    "Rebuild the cached venvs, and print the command that reinstalls gym-core.", "gym dev reinstall", settings=True
)
def dev_reinstall(call: Call) -> int:
    from gym_core.files import cache_folder
    from gym_core.nemo.head import collector_settings
    from gym_core.placement.venvs import rebuild_venvs

    rebuilt = rebuild_venvs(cache_folder(collector_settings(call.keywords).cache_dir).resolve())
    command = shlex.join([sys.executable, "-m", "pip", "install", "--force-reinstall", *_install_source()])
    show(f"Rebuilt {len(rebuilt)} cached venv(s). To reinstall gym-core itself, run:\n  {scrub(command)}")
    return 0


def _install_source() -> list[str]:
    """Return pip's arguments for the place that this copy was installed from, which PEP 610 records."""
    origin = json.loads(importlib_metadata.distribution("gym-core").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return [f"{vcs['vcs']}+{origin['url']}@{vcs.get('requested_revision') or vcs['commit_id']}"]
    editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, origin.get("url", f"gym-core=={gym_core.__version__}")]


@command("Print versions.", "gym --version", flags.JSON, keys={"json_format": "json"})
def version(call: Call) -> int:
    folder = Path(gym_core.__file__).parent
    if not call.json:
        show(f"gym-core {gym_core.__version__} (Python {platform.python_version()}, {folder})")
        return 0
    system = {
        "os": f"{platform.system()} {platform.release()}",
        "platform": platform.platform(),
        "architecture": platform.machine(),
        "processor": platform.processor(),
        "cpus": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30, 1),
    }
    show_json(
        {
            "gym_core": gym_core.__version__,
            "nemo_gym": "0.7.0",  # The release whose commands and files work here. Scripts look for this key.
            "python": platform.python_version(),
            "python_path": sys.executable,
            "installation_path": str(folder),
            "dependencies": {name: _installed_version(name) for name in _DEPENDENCIES},
            "system": system,
        }
    )
    return 0


def _installed_version(name: str) -> str | None:
    return next((one.version for one in importlib_metadata.distributions(name=name)), None)
