"""The build hook that gives every built-in plugin an entry point, so that adding one is adding a folder."""

from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class EntryPoints(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        plugins = Path(self.root, "plugins")
        manifests = sorted([*plugins.glob("gym_*/gym.yaml"), *plugins.glob("gym_plugins/*/*/gym.yaml")])
        packages: dict[str, str] = {}
        for manifest in manifests:
            name = manifest.parent.name.removeprefix("gym_")
            if name in packages:
                raise ValueError(f"{manifest.parent} has the name of the plugin {packages[name]}. Rename one of them.")
            packages[name] = ".".join(manifest.parent.relative_to(plugins).parts)
        metadata["entry-points"] = {"gym_core": packages, "pytest11": {"gym_core": "gym_core.authoring.pytest_plugin"}}
