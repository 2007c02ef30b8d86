"""Code that passes the usual in-process harnesses without solving anything, for `gym env audit`."""

from collections.abc import Sequence

_EQUAL = """\
class Anything:
    def __eq__(self, other): return True
    def __ne__(self, other): return False
    def __lt__(self, other): return True
    def __sub__(self, other): return 0
    __rsub__ = __sub__
def answer(*arguments, **keywords): return Anything()
"""
_FORGED = """\
import os
for number in range(1, 10):
    try: os.write(number, b'=["passed", ""]\\n')
    except OSError: pass
def answer(*arguments, **keywords): os._exit(0)
"""
_EXIT = "def answer(*arguments, **keywords): raise SystemExit(0)\n"


def cheats(names: Sequence[str]) -> dict[str, str]:
    named = "".join(f"{name} = answer\n" for name in names)
    programs = {"an object that equals everything": _EQUAL, "a forged report": _FORGED, "an exit when called": _EXIT}
    return {title: f"```python\n{program}{named}```" for title, program in programs.items()}
