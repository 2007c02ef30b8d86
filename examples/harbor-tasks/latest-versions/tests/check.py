import json
from pathlib import Path

EXPECTED = {
    "anvil": "1.10.0",
    "bellows": "2.0.0",
    "chisel": "3.0.0-rc.10",
    "drill": "0.4.1",
    "file": "1.0.1+build-7",
    "gauge": "5.1.0-beta",
}

latest = json.loads(Path("/app/latest.json").read_text())
assert latest == EXPECTED, f"wrong versions: {latest}"
