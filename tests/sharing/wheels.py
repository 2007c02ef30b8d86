"""Small wheels and catalogues, written directly, since a build takes seconds."""

import base64
import hashlib
import json
import textwrap
import zipfile
from pathlib import Path

ENVIRONMENT = """
from gym_core import Environment
{imports}

class Fixed(Environment):
    def tasks(self, split):
        return [{{"input": "Hello."}}]

    def verify(self, task, response):
        return {reward}

    def references(self, task):
        yield "Hello."
"""


def wheel(folder, name, version="1.0", files=None, requires=(), point=None, tag="py3-none-any", metadata=""):
    """Write a wheel with these files, and return its path. `point` is the module of its entry point, if it has one."""
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: The package {name}\n{metadata}"
    files = {
        **{path: textwrap.dedent(text) if isinstance(text, str) else text for path, text in (files or {}).items()},
        f"{info}/METADATA": head + "".join(f"Requires-Dist: {one}\n" for one in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **({f"{info}/entry_points.txt": f"[gym_core]\n{name} = {point}\n"} if point else {}),
    }
    contents = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    record = [f"{path},sha256={_digest(data)},{len(data)}" for path, data in contents.items()]
    path = Path(folder, f"{stem}-{tag}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (contents | {f"{info}/RECORD": "\n".join([*record, f"{info}/RECORD,,\n"])}).items():
            archive.writestr(member, data)
    return path


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def plugin(folder, name, version="1.0", reward="1.0", imports="", more="", files=None, **options):
    """Write the wheel `gym-NAME`, which has the environment NAME. `more` goes at the end of its manifest."""
    package = f"gym_{name}"
    manifest = f"environments:\n  {name}: {{target: '{package}:Fixed', description: All about {name}, license: MIT}}\n"
    own = {
        f"{package}/gym.yaml": manifest + more,
        f"{package}/__init__.py": ENVIRONMENT.format(reward=reward, imports=imports),
    }
    return wheel(folder, f"gym-{name}", version, own | (files or {}), point=package, **options)


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def catalog(*rows):
    return json.dumps({"format_version": 1, "packages": rows})


def row(path, component, **fields):
    """Return a catalogue's entry for a wheel that has one environment."""
    components = [{"kind": "environments", "name": component, **fields}]
    return {"file": Path(path).name, "sha256": sha256(path), "components": components}
