"""NeMo Gym's own servers that an environment needs, as the options of the `HostedEnvironment` that starts them."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core.config.settings import POLICY_MODEL, ModelSettings, Settings, is_block
from gym_core.errors import GymError
from gym_core.masking import SHORTEST, is_ordinary, secrets_in
from gym_core.nemo.blocks import AGENTS, JUDGE, JUDGE_FIELD, MODELS, RESOURCES, Instance, of_type, ref
from gym_core.nemo.configs import SELECTS
from gym_core.plan.spec import role_settings
from gym_core.roots import as_list, first_with

log = logging.getLogger(__name__)

_POLICY_FIELDS = ("model_server", "policy_model_server")
_NO_KEY = "EMPTY"


def folder_of(server: Instance, roots: Sequence[Path]) -> Path | None:
    """Return a server's folder in the first root that has its script."""
    root = first_with(_script(server), roots)
    return root / server.type / server.implementation if root else None


def policy_field(agent: Instance) -> str | None:
    """Return the field in which an agent names the model that it plays, if it has one."""
    return next((field for field in _POLICY_FIELDS if agent.ref(field)), None)


@dataclasses.dataclass(frozen=True)
class Hosting:
    """What the hosted servers of one configuration have in common."""

    settings: Settings
    instances: Mapping[str, Instance]
    variables: Mapping[str, Any]
    roots: Sequence[Path]
    has_judge: bool
    """True if the settings give a judge, which replaces whatever a `judge_model_server` names."""

    def options(self, first: Sequence[Instance]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the options that start these servers and all that they refer to, and the model of each role.

        Episodes are sent to `first[0]`.
        """
        servers = self._reached_from(first)
        folders = {name: self._folder(one) for name, one in servers.items()}
        agent = next((one for one in first if one.type == AGENTS), None)
        policy = agent.ref(policy_field(agent) or "") if agent else None
        roles: dict[str, str] = {}
        fields = {name: self._fields(one, policy, roles) for name, one in servers.items()}
        main = next((one for one in first if one.type == RESOURCES), first[0]).name
        free = {key: one for key, one in self.variables.items() if not is_block(one)}
        options = {
            "folder": folders.pop(main),
            "instance": main,
            "fields": fields.pop(main),
            "variables": self._for_servers(free),
        }
        if fields:
            options |= {"other_servers": fields, "folders": folders, "cache_dir": self.settings.cache_dir}
        if policy:
            options |= {"player": first[0].name, "policy": policy, "policy_urls": self._urls_of(policy)}
        return options, roles

    def _reached_from(self, first: Sequence[Instance]) -> dict[str, Instance]:
        found = {one.name: one for one in first}
        for one in (waiting := list(first)):
            for _, kind, name in one.refs():
                if kind != MODELS and name not in found and name in self.instances:
                    found[name] = self.instances[name]
                    waiting.append(found[name])
        return found

    def _folder(self, server: Instance) -> Path:
        kind, name = server.fields.get(SELECTS) or (RESOURCES, "")
        if kind != RESOURCES:
            raise GymError(
                f"'{name}' is an environment of gym-core's, which NeMo Gym's own agents and servers cannot call. "
                "Choose one of NeMo Gym's resources servers, or an agent of ours."
            )
        if not (folder := folder_of(server, self.roots)):
            raise GymError(
                f"{server.path}: no search root has {_script(server)}. "
                "Give NeMo Gym's install or checkout, or your own folder in its layout, with --search-dir."
            )
        return folder

    def _fields(self, server: Instance, policy: str | None, roles: dict[str, str]) -> dict[str, Any]:
        """Return a server's fields, in which each model but an agent's policy is named by its role. Add the roles."""
        given = {key: one for key, one in server.fields.items() if key not in ("host", "port", "datasets", SELECTS)}
        fields: dict[str, Any] = self._for_servers(given)
        if changed := [key for key, one in given.items() if any(secret in str(one) for secret in self._model_keys)]:
            log.info("%s.%s holds a model's key, which no server of NeMo Gym's is given.", server.name, changed[0])
        for field, kind, model in server.refs():
            if kind != MODELS:
                continue
            role, is_policy = model, server.type == AGENTS and field == policy_field(server) and model == policy
            if field == JUDGE_FIELD and self.has_judge and model not in self.settings.models:
                role = JUDGE
            elif model == policy and server.type != RESOURCES and field in server.fields and not is_policy:
                # The policy's model in another part, such as the user's, must not add turns to the transcript.
                role = field.removesuffix("_server").removesuffix("_model")
            if field in fields:
                fields[field] = ref(MODELS, role)
            if not is_policy:
                roles[role] = model
        return fields

    def _for_servers(self, value: Any) -> Any:
        """Return a copy of a tree with no key of a model, and with `${policy_base_url}` as a text if it is one URL."""
        if isinstance(value, dict):
            return {name: self._for_servers(child) for name, child in value.items()}
        if isinstance(value, list):
            is_one_url = len(value) == 1 and value == self.settings.model_url
            return self._for_servers(value[0]) if is_one_url else list(map(self._for_servers, value))
        return _NO_KEY if isinstance(value, str) and any(key in value for key in self._model_keys) else value

    @functools.cached_property
    def _model_keys(self) -> list[str]:
        """The keys of the run's models. A `judge_api_key` with no judge is a variable for a server's own use."""
        roles = role_settings(self.settings) if self.has_judge else self.settings.models
        models = [one for one in (self.settings, *roles.values()) if isinstance(one, ModelSettings)]
        blocks = [one.fields for one in of_type(self.instances, MODELS)]
        found = secrets_in([blocks, [[one.model_api_key, one.model_options] for one in models]])
        return [key for key in found if len(key) >= SHORTEST and not is_ordinary(key)]

    def _urls_of(self, policy: str) -> list[str]:
        fields = self.instances[policy].fields if policy in self.instances else {}
        own = as_list(fields.get("base_url") or fields.get("openai_base_url"))
        return [*map(str, own), *(self.settings.model_url if policy == POLICY_MODEL else ())]


def _script(server: Instance) -> Path:
    return Path(server.type, server.implementation, str(server.fields["entrypoint"]))
