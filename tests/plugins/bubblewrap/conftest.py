import os
import subprocess
import sys
from pathlib import Path

import pytest

import gym_core


@pytest.fixture
def python_for():
    return _python_for


def _python_for(user):
    """Return the command that runs a Python which can import gym as this user, and its variables."""
    if user == os.geteuid():
        return [sys.executable], {}
    roots = [*sys.path, Path(gym_core.__file__).parents[1], Path(__file__).parents[3] / "plugins"]
    env = {"PYTHONPATH": ":".join(str(one) for one in roots if not str(one).startswith(sys.base_prefix)), "HOME": "/"}
    for program in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        command = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "env", program]
        trial = [*command, "-c", "import gym_plugins.sandboxes.bubblewrap.sandbox"]
        if subprocess.run(trial, env=os.environ | env, cwd="/", capture_output=True).returncode == 0:
            return command, env
    return pytest.skip("no ordinary user can run this Python")
