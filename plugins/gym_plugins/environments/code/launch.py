"""Building the command that runs a program from `inside`.

The source is passed as arguments, so the workspace holds no file that the model's code could tamper with.
"""

from importlib.resources import files

_BOOT = """
import sys
count = int(sys.argv[1])
for name, source in zip(*[iter(sys.argv[2 : 2 + 2 * count])] * 2):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
del sys.argv[1 : 2 + 2 * count]
module.main()
"""


def command(*modules: str) -> list[str]:
    """Return a command that loads these modules in order and runs the `main` of the last.

    Nothing is imported from the workspace.
    """
    folder = files("gym_plugins.environments.code.inside")
    sources = [
        (f"gym_plugins.environments.code.inside.{name}", (folder / f"{name}.py").read_text("utf-8")) for name in modules
    ]
    return ["python3", "-s", "-P", "-c", _BOOT, str(len(sources)), *(word for pair in sources for word in pair)]
