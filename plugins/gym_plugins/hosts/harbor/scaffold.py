"""`gym dataset init`."""

import re
from pathlib import Path
from typing import Any

from gym_core import GymError
from gym_plugins.hosts.harbor.contents import CONFIG, INSTRUCTION, ROWS, TEMPLATE
from gym_plugins.hosts.harbor.dataset import NAME, NAME_RULE, SETTINGS
from gym_plugins.hosts.harbor.folders import draft_folder, refuse_existing
from gym_plugins.hosts.harbor.task import SOLVE, TEST, VERIFY

_DATASET = """\
[dataset]
name = "local/{name}"

# For gym only. [gym.tasks."ID"] takes the same keys for one task.
[gym.defaults]
timeout_multiplier = 1.0
resource_multiplier = 1.0
"""
_CONFIG = """\
schema_version = "1.4"

[agent]
timeout_sec = 300.0

[verifier]
timeout_sec = 60.0

[environment]
memory_mb = 1024
network_mode = "no-network"
"""
_PLAIN = {
    INSTRUCTION: "Create the file /app/hello.txt, with the one line: Hello, world!\n",
    SOLVE: "#!/bin/sh\necho 'Hello, world!' > /app/hello.txt\n",
    TEST: """\
#!/bin/sh
# Runs after the agent, and must always write a reward: without one, the episode is a failure.
if [ "$(cat /app/hello.txt)" = "Hello, world!" ]; then
    echo 1 > /logs/verifier/reward.txt
else
    echo "/app/hello.txt does not hold the greeting"
    echo 0 > /logs/verifier/reward.txt
fi
""",
}
_PARAMETERIZED = {
    TEMPLATE: "Create the file /app/hello.txt, with the one line: Hello, {{ name }}!\n",
    ROWS: '{"id": "hello", "name": "world"}\n{"id": "hello-moon", "name": "moon"}\n',
    SOLVE: """\
#!/bin/sh
python3 - > /app/hello.txt <<'END'
import json

with open("/solution/parameters.json") as file:
    print(f"Hello, {json.load(file)['name']}!")
END
""",
    VERIFY: '''\
from pathlib import Path


def verify(parameters):
    """Runs in the task's machine after the agent, with the task's row. Returns the reward, or a dict of numbers."""
    file = Path("/app/hello.txt")
    return file.is_file() and file.read_bytes().strip() == f"Hello, {parameters['name']}!".encode()
''',
}


def init(name: str, root: str = ".", image: str = "python:3.12-slim", parameterized: bool = False) -> dict[str, Any]:
    folder = Path(root, name).expanduser()
    refuse_existing(folder, "Choose another name.")
    if not NAME.fullmatch(folder.name):
        raise GymError(f"'{folder.name}' cannot be a dataset's name, which has {NAME_RULE}.")
    if not re.fullmatch(r"\w[\w./:@-]*", image):
        raise GymError(f"--image takes a name such as ubuntu:24.04, not {image!r}.")
    task = {CONFIG: _CONFIG, "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\n"}
    files = task | _PARAMETERIZED if parameterized else {f"hello/{path}": one for path, one in (task | _PLAIN).items()}
    files[SETTINGS] = _DATASET.format(name=re.sub(r"[^a-zA-Z0-9]+", "-", folder.name).strip("-") or "dataset")
    with draft_folder(folder) as draft:
        for path, text in files.items():
            (file := draft / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
            if path.endswith(".sh"):
                file.chmod(0o755)
    listing = "".join(f"\n  {path}" for path in sorted(files))
    message = f"Created {folder}/{listing}\n\nNext:\n  gym dataset validate {folder}"
    return {"folder": str(folder), "files": sorted(files), "message": message}
