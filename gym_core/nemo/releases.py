"""Telling whether a server's code is what NeMo Gym released. Only then may a preset or an agent of ours replace it.

`releases.json` has, for each server that we replace, the checksums of its `app.py` and of the modules of its own that
this imports, in NeMo Gym 0.2.0 to 0.7.0.
"""

import hashlib
import json
from pathlib import Path


def is_released(folder: Path) -> bool:
    """Return True if a folder such as `ROOT/resources_servers/mcqa` holds a released server, with unchanged code."""
    known = json.loads(Path(__file__).with_name("releases.json").read_bytes()).get("/".join(folder.parts[-2:]), {})
    present = {name: checksum_of(folder / name) for name in known if (folder / name).is_file()}
    return "app.py" in present and all(checksum in known[name] for name, checksum in present.items())


def checksum_of(file: Path) -> str:
    """Return a file's checksum, which is the same for the line endings of any checkout."""
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:12]
