"""The pytest plugin: each `gym.yaml` is collected as the contract checks of its components.

Every pytest session in the environment loads this module, so it imports the rest of gym-core only on use.
"""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gym_core.registry.manifest import Entry
    from gym_core.schema.rollout import Rollout


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    is_ours = file_path.name == "gym.yaml" and _is_manifest(file_path)
    return ManifestFile.from_parent(parent, path=file_path) if is_ours else None


def _is_manifest(file: Path) -> bool:
    """Return whether a gym.yaml is ours, even one that does not parse. Other projects use that name too."""
    from gym_core.registry.manifest import KINDS

    start = rf"""^["']?({"|".join(KINDS)}|api_version)["']? *:"""
    return bool(re.search(start, file.read_text(encoding="utf-8-sig", errors="replace"), re.MULTILINE))


class ManifestFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from gym_core.authoring.checks import check_names
        from gym_core.authoring.lookup import manifest_components
        from gym_core.errors import GymError
        from gym_core.registry.catalog import open_catalog

        try:
            entries = manifest_components(open_catalog({"search_dir": self.path.parent}), self.path)
        except GymError as error:
            raise self.CollectError(str(error)) from None
        for entry in entries:
            if not entry.is_plain_flavor:
                for check in check_names(entry):
                    name = f"{entry.kind}.{entry.name}[{check}]"
                    yield ContractCheck.from_parent(self, name=name, entry=entry, check=check)


class ContractCheck(pytest.Item):
    def __init__(self, *, entry: "Entry", check: str, **options: Any) -> None:
        super().__init__(**options)
        self._entry, self._check = entry, check

    def runtest(self) -> None:
        from gym_core.authoring.checks import run_check

        result = run_check(self._entry, self._check, {"search_dir": self.path.parent})
        if result.skipped:
            pytest.skip(result.skipped)
        if result.problems:
            pytest.fail("\n".join(result.problems), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _plugin_roots(request: pytest.FixtureRequest) -> list[Path]:
    """Return the test's folder and the one above it, where a plugin's package lies beside its `tests`."""
    return list(request.path.parents[:2])


@pytest.fixture
def play(request: pytest.FixtureRequest) -> Callable[..., "Rollout"]:
    """`play(environment, *turns, task=0, **settings)` plays one episode with a scripted model."""
    from gym_core.authoring import checks

    return functools.partial(checks.play, search_dir=_plugin_roots(request))


@pytest.fixture
def check_contracts(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`check_contracts(component, **settings)` runs the contract checks of a component that is in no `gym.yaml`."""
    from gym_core.authoring import checks

    return functools.partial(checks.check_contracts, search_dir=_plugin_roots(request))
