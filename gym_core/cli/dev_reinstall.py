"""`gym dev reinstall`."""

import importlib.metadata
import json
import shlex
import sys

from gym_core import __version__
from gym_core.cli.parser import Call
from gym_core.cli.terminal import show
from gym_core.files import cache_folder
from gym_core.masking import scrub
from gym_core.placement.venvs import rebuild_venvs
from gym_core.plan.configuration import collector_settings


def run(call: Call) -> int:
    rebuilt = rebuild_venvs(cache_folder(collector_settings(call.keywords).cache_dir).resolve())
    command = shlex.join([sys.executable, "-m", "pip", "install", "--force-reinstall", *_source()])
    show(f"Rebuilt {len(rebuilt)} cached venv(s). To reinstall gym-core itself, run:\n  {scrub(command)}")
    return 0


def _source() -> list[str]:
    """What this copy was installed from, as PEP 610 records it."""
    origin = json.loads(importlib.metadata.distribution("gym-core").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return [f"{vcs['vcs']}+{origin['url']}@{vcs.get('requested_revision') or vcs['commit_id']}"]
    editable = ["--editable"] * origin.get("dir_info", {}).get("editable", False)
    return [*editable, origin.get("url", f"gym-core=={__version__}")]
