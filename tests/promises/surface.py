"""Prints every public name, one to a line. With --record, it adds the new ones to public.txt, and never removes one."""

import dataclasses
import importlib
import importlib.metadata
import inspect
import re
import sys
from pathlib import Path

import httpx
from pydantic import BaseModel

from gym_core import hookspecs
from gym_core.cli.parser import all_commands, build_parser
from gym_core.config.settings import Settings
from gym_core.http.server import free_port
from gym_core.nemo import GlobalConfigDictParserConfig, RunHelper
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import load
from gym_core.registry.manifest import _KEYS
from gym_core.roots import Roots

RECORD = Path(__file__).with_name("public.txt")
MODULES = (
    "gym_core",
    "gym_core.answers",
    "gym_core.nemo",
    "gym_core.testing",
    "gym_games",
    "gym_judge",
    "gym_trainers.trl",
)
HANDED_OUT = (
    "gym_core.results.summary:EnvironmentSummary",
    "gym_core.schema.rollout:Timing",
    "gym_core.contracts.context:EpisodeId",
    "gym_core.gateway.external_agent:Served",
)
"""Programs get instances of these, and never name them."""


def parameters(path, function):
    """One that can be given by position has its position."""
    given = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for position, one in enumerate(given):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{path}({'*' if one.kind is one.VAR_POSITIONAL else '**'})"
        else:
            place = "" if one.kind is one.KEYWORD_ONLY else f"{position}: "
            yield f"{path}({place}{one.name}{'' if one.default is one.empty else '='})"


def members(path, value):
    yield path
    if inspect.isfunction(value):
        yield from parameters(path, value)
    if not inspect.isclass(value):
        return
    if dataclasses.is_dataclass(value):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")
    for owner in (one for one in value.__mro__ if one.__module__.startswith("gym_")):
        assigned = re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(owner))
        names = {*vars(owner), *inspect.get_annotations(owner), *assigned}
        for name in names:
            if name == "__init__" and inspect.isfunction(value.__init__) and not issubclass(value, BaseModel):
                yield from parameters(path, value.__init__)
            elif name[0] != "_" and not hasattr(BaseModel if issubclass(value, BaseModel) else object, name):
                found = inspect.getattr_static(value, name, None)
                found = getattr(found, "__func__", found)
                yield from members(f"{path}.{name}", found if inspect.isfunction(found) else None)


def python_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from members(f"python {module.__name__}.{name}", getattr(module, name))
    for module, _, name in (one.partition(":") for one in HANDED_OUT):
        found = members(f"python an instance of {name}", getattr(importlib.import_module(module), name))
        yield from (one for one in found if not one.startswith(f"python an instance of {name}("))
    yield from (f"hook {name}" for name in vars(hookspecs) if name.startswith("gym_"))


def commands():
    for point in importlib.metadata.distribution("gym-core").entry_points.select(group="console_scripts"):
        yield f"program {point.name}"
    for name, command in all_commands().items():
        yield f"command {name}"
        for action in build_parser(name, command)._actions:
            yield from (f"command {name} {flag}" for flag in action.option_strings or [action.dest.upper()])
        yield from (f"command {name} +{key}" for key in command.keys)
    yield from (f"setting {name}" for name in Settings.model_fields)


def components():
    yield from (f"manifest {kind}.{key}" for kind, keys in _KEYS.items() for key in keys)
    for entry in Catalog(Roots([])).entries:
        if entry.plugin.built_in and entry.kind != "commands":
            yield from (f"{entry.kind} {name}" for name in (entry.name, *entry.get("aliases", ())))
            if entry.get("target") and not entry.flavor_of:
                yield from (f"{entry.kind} {entry.name} +{option}" for option in load(entry).Config.model_fields)


def routes():
    helper, port = RunHelper(), free_port()
    tree = {"head_server": {"port": port}, "environment": "calculator"}
    helper.start(GlobalConfigDictParserConfig(initial_global_config_dict=tree, skip_load_from_cli=True))
    try:
        with httpx.Client(trust_env=False, timeout=60) as client:
            servers = client.get(f"http://127.0.0.1:{port}/server_instances").json()
            urls = {one["server_type"]: one["url"] for one in servers} | {"head": f"http://127.0.0.1:{port}"}
            for kind, url in urls.items():
                for path, methods in client.get(f"{url}/openapi.json").json()["paths"].items():
                    yield from (f"route {kind} {method.upper()} {path}" for method in methods)
                for path in ("/", "/health", "/healthz", "/livez", "/readyz", "/metrics", "/openapi.json"):
                    if client.get(url + path).is_success:
                        yield f"route {kind} GET {path}"
    finally:
        helper.shutdown()


if __name__ == "__main__":
    names = {*python_names(), *commands(), *components(), *routes()}
    if "--record" in sys.argv:
        RECORD.write_text("".join(f"{name}\n" for name in sorted({*names, *RECORD.read_text().splitlines()})))
    else:
        print(*sorted(names), sep="\n")
