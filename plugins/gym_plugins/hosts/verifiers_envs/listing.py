"""Finding the verifiers environments among a Python's packages, without importing any."""

import json
import re
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

_DEFINES_ONE = re.compile(r"^def load_environment\(|^class \w+\([^)]*Taskset\b", re.MULTILINE)


def installed_environments(site_packages: Path) -> dict[str, str]:
    """Return the summary of each package that requires verifiers and defines a task set or `load_environment`."""
    found = {}
    for package in distributions(path=[str(site_packages)]):
        if any(re.match(r"verifiers(?![\w.-])", one) for one in package.requires or ()):
            sources = _sources(package, site_packages)
            if any(_DEFINES_ONE.search(file.read_text(errors="replace")) for file in sources):
                found[package.name.lower().replace("_", "-")] = str(package.metadata.json.get("summary", ""))
    return found


def _sources(package: Distribution, site_packages: Path) -> Iterator[Path]:
    """Yield the files of the module that has the package's name, which is the one that verifiers imports."""
    module, folders = package.name.lower().replace("-", "_"), [site_packages]
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        project = Path(unquote(urlsplit(origin["url"]).path))
        folders += [project, project / "src"]
    for folder in folders:
        yield from folder.glob(f"{module}.py")
        yield from folder.glob(f"{module}/**/*.py")
