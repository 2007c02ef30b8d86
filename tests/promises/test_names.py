"""A program written against a release keeps working: no public name, argument, flag, key or route disappears."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_every_promised_name_is_there_and_every_public_name_is_promised():
    listed = subprocess.run([sys.executable, HERE / "surface.py"], capture_output=True, text=True)
    assert listed.returncode == 0, listed.stderr
    present, promised = set(listed.stdout.splitlines()), set((HERE / "public.txt").read_text().splitlines())
    without_defaults = {name.replace("=)", ")") for name in present}  # An argument may gain one.
    assert sorted(promised - present - without_defaults) == [], "these were released, and must stay"
    assert sorted(present - promised) == [], "if these are to stay for good, run `make promises`"
