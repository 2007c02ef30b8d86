"""Importing reasoning-gym without matplotlib, which would take a third of the time.

Only its dependency cellpylib asks for matplotlib, to draw plots that no generator or scorer makes.
"""

import importlib
import sys
from typing import Any
from unittest.mock import Mock

_PLOTTING = (
    "matplotlib",
    "matplotlib.animation",
    "matplotlib.collections",
    "matplotlib.pyplot",
    "mpl_toolkits.mplot3d",
)


def import_library() -> Any:
    """Return the module `reasoning_gym`. Any other code in this process can still import the real matplotlib."""
    if "matplotlib" not in sys.modules:
        sys.modules.update(dict.fromkeys(_PLOTTING, Mock()))
        try:
            importlib.import_module("cellpylib")
        finally:
            for name in _PLOTTING:
                del sys.modules[name]
    return importlib.import_module("reasoning_gym")
