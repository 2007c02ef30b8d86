import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def toy():
    """The tiny model of the plugin local, and an environment for it with a tool and two user turns."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "local/toy.py")))
