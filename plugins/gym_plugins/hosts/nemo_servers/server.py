"""How a resources server written for NeMo Gym is started: alone, with no head server, and Ray only if it uses it."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gym_core import GymError, HostedEnvironment, Metrics, Program, cached_venv, operational
from gym_plugins.hosts.nemo_servers.install import Install, declared_requirements, read_lines

_HOST = "127.0.0.1"
_MODELS = "responses_api_models"
_PRIVATE = ("server_token", "policy_api_key", "model_api_key", "judge_api_key", "models", "telemetry")


class NemoGymServer(HostedEnvironment):
    class Config(BaseModel):
        folder: Path | None = operational(None, description="The server's folder, which holds its app.py.")
        fields: dict[str, Any] = Field({}, description="The fields of its block in NeMo Gym's YAML.")
        instance: str | None = operational(None, description="The name of that block. Default: the folder's.")
        variables: dict[str, Any] = operational({}, description="The top-level keys of the YAML.")
        roots: list[Path] = operational([], description="The search roots. One may be NeMo Gym's install or checkout.")

    config: Config
    metrics = Metrics(scores={})

    @property
    def needs(self) -> list[str]:
        return sorted(set(_models_in(self.config.fields)))

    def python(self, cache: Path, also: Sequence[str] = ()) -> Path:
        folder, variables = self.config.folder, self.config.variables
        if folder and variables.get("skip_venv_if_present"):
            place = (
                Path(variables["uv_venv_dir"], *folder.resolve().parts[-2:]) if "uv_venv_dir" in variables else folder
            )
            if (existing := place.absolute() / ".venv/bin/python").exists():
                return existing
        return cached_venv(
            cache,
            Install.among(self.config.roots).requirements([*(declared_requirements(folder) if folder else ()), *also]),
            python=str(variables.get("python_version", "3.13")),
            overrides=read_lines(folder / "overrides.txt") if folder else (),
            folder=folder,
        )

    def program(self, python: Path, port: int, models: Mapping[str, int]) -> Program:
        config = self.config
        folder = (config.folder or Path()).resolve()
        script = folder / config.fields.get("entrypoint", "app.py")
        if not (config.folder and script.is_file()):
            raise GymError(f"There is no {script}. Name the server's folder with +environment_options.folder=PATH.")
        instance = config.instance or folder.name
        fields = {"entrypoint": script.name, "domain": "other", **config.fields, "host": _HOST, "port": port}
        tree = {key: value for key, value in config.variables.items() if key not in _PRIVATE}
        tree |= {
            name: {_MODELS: {"gym_core": {"entrypoint": "app.py", "host": _HOST, "port": relay}}}
            for name, relay in models.items()
        }
        tree[instance] = {"resources_servers": {folder.name: fields}}
        tree |= {"head_server": {"host": _HOST, "port": port}, "dry_run": False}
        # An installed NeMo Gym is in the venv already, and the packages around it belong to another Python.
        roots = [str(root) for root in config.roots if not any(root.glob("nemo_gym-*.dist-info"))]
        variables = {
            "NEMO_GYM_CONFIG_DICT": json.dumps(tree, default=str, ensure_ascii=False).replace("${", "\\\\${"),
            "NEMO_GYM_CONFIG_PATH": instance,
            "NEMO_GYM_EXTRA_ROOTS": os.pathsep.join(roots),
            "PYTHONPATH": os.pathsep.join([str(folder), *roots]),
            "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)]),
            "VIRTUAL_ENV": str(python.parent.parent),
        }
        cluster = config.variables.get("ray_head_node_address") or os.environ.get("RAY_ADDRESS")
        settings = {
            "roots": [str(root) for root in (folder.parent.parent, *config.roots)],
            "port": port,
            "peers": str(files("gym_core") / "http/peers.py"),
            "cluster": cluster if cluster != "local" else None,
        }
        command = [str(python), str(Path(__file__).with_name("launcher.py")), str(script), json.dumps(settings)]
        return Program(command=command, folder=folder, variables=variables)


def _models_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") == _MODELS:
        yield str(value.get("name"))
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _models_in(child)
