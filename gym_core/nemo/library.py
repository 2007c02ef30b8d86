"""Our components as NeMo Gym's configs, so that its paths, overrides and directives reach them with no copy of it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gym_core.config.compose import Config, Library
from gym_core.config.trees import MISSING, Tree, walk
from gym_core.nemo import layout
from gym_core.nemo.blocks import AGENTS, MODELS, POLICY, RELAYS, RESOURCES, is_block
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import WORKLOADS, Entry
from gym_core.roots import Roots
from gym_core.store.rows import Names

SELECTS = "_selects"
"""In a resources server that we made up: the kind and the name of the entry that it stands for."""
DEFAULT_AGENT = "simple"
TYPED_RELAYS = ("single_agent_turn", "single_agent_turn_legacy")

SELECTOR_KINDS = {
    "benchmark": ("benchmarks",),
    "environment": ("environments", "resources_servers"),
    "resources_server": ("resources_servers", "environments", "benchmarks"),
}
"""In the order in which NeMo Gym merges them."""
_PARTNER_KINDS = {"model_type": ("model_types",), "agent_type": ("agents",)}


class StandIns(Library):
    def __init__(self, roots: Roots, always: bool = False) -> None:
        """With `always`, as for serving, whatever is selected becomes instances."""
        self._roots = roots
        self._always = always

    @functools.cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._roots)

    def stand_in(self, path: str) -> Tree | None:
        if relay := next((one for one in TYPED_RELAYS if path == f"{RELAYS}/{one}/configs/{one}.yaml"), None):
            refs = {"resources_server": _ref(RESOURCES, MISSING), "agent_server": _ref(AGENTS, MISSING)}
            return {relay: _block(RELAYS, relay, **refs)}
        kind, name = layout.selected_by(path) or ("", "")
        kinds = (kind, *WORKLOADS[:2]) if kind in WORKLOADS[:2] else (kind,)
        found = next((one for one in kinds if self._catalog.candidates(one, name)), None)
        return self._config_of(self._catalog.choose(found, name), name) if found else None

    def selected(self, tree: Tree) -> tuple[list[Config], set[str]]:
        """Nothing, unless NeMo Gym's configs are in play: then all that is selected joins them, as instances."""
        chosen = {
            key: [tree[key]] if isinstance(tree[key], str) else list(tree[key])
            for key in (*SELECTOR_KINDS, *_PARTNER_KINDS)
            if isinstance(tree.get(key), str | list) and tree[key] and all(isinstance(one, str) for one in tree[key])
        }
        wanted = [(name, (SELECTOR_KINDS | _PARTNER_KINDS)[key]) for key, names in chosen.items() for name in names]
        in_play = (
            self._always or any(map(is_block, tree.values())) or any("_inherit_from" in path for path, _ in walk(tree))
        )
        if tree.get("no_serve") or not (in_play or any(self._is_in_layout(*one) for one in wanted)):
            return [], set()
        return [self._config(*one) for one in wanted], set(chosen)

    def _is_in_layout(self, name: str, kinds: Sequence[str]) -> bool:
        bare = name.removeprefix(f"{RESOURCES}/")
        # The first look spares a plain run the catalog.
        return any(layout.find(kind, bare, self._roots) for kind in kinds) and isinstance(
            self._config(name, kinds), Path
        )

    def _config(self, name: str, kinds: Sequence[str]) -> Config:
        partner = self._catalog.config_entry(kinds[0], name) if kinds[0] not in WORKLOADS else None
        entry = partner or self._catalog.find(name, *kinds)
        return Path(entry.get("config")) if entry.get("config") else self._config_of(entry, name)

    def _config_of(self, entry: Entry, name: str) -> Tree:
        """`name` is the one that was asked for, which may be an alias."""
        if entry.kind == "model_types":
            fields = {"base_url": "${policy_base_url}", "api_key": "${policy_api_key}", "model": "${policy_model_name}"}
            prefix = "openai_" if name.endswith("openai_model") else ""
            fields = {prefix + key: value for key, value in fields.items()}
            flavor = entry.get("options") if entry.flavor_of else {}
            return {POLICY: _block(MODELS, name.partition("/")[0], **fields | flavor)}
        if entry.kind == "agents":
            return {name: _agent_block(implementation_name(entry), MISSING)}
        chain = self._catalog.lineage(entry)
        agent = self._catalog.find(default_agent(chain), "agents")
        names = names_of(entry, agent.name)
        about = {key: entry.get(key) for key in ("domain", "description") if entry.get(key)}
        return {
            names.resources: _block(
                RESOURCES, entry.name.partition("/")[0], **about, _selects=[entry.kind, entry.name]
            ),
            names.agent: _agent_block(implementation_name(agent), names.resources),
            names.relay: _block(RELAYS, names.relay_type, agent_server=_ref(AGENTS, names.agent)),
        }


def default_agent(chain: Sequence[Entry]) -> str:
    """The agent of an entry, given with those that it builds on."""
    named = (one.get("agent") for one in chain if one.get("agent"))
    allowed = (one.get("allowed_agents")[0] for one in chain if one.get("allowed_agents"))
    return str(next(named, None) or next(allowed, DEFAULT_AGENT))


def names_of(entry: Entry, agent: str) -> Names:
    """The instance names that NeMo Gym would use. A preset's manifest gives those that follow no rule."""
    usual, own = Names.usual(entry.name, agent), entry.get("instances", {})
    agent_name = own.get("agent") if agent == default_agent([entry]) else None
    return Names(own.get("resources", usual.resources), agent_name or usual.agent, own.get("relay", usual.relay))


def implementation_name(agent: Entry) -> str:
    return next((alias for alias in agent.get("aliases", ()) if alias == f"{agent.name}_agent"), agent.name)


def _block(kind: str, implementation: str, **fields: Any) -> Tree:
    return {kind: {implementation: {"entrypoint": "app.py", **fields}}}


def _agent_block(implementation: str, resources: str) -> Tree:
    return _block(
        AGENTS, implementation, resources_server=_ref(RESOURCES, resources), model_server=_ref(MODELS, POLICY)
    )


def _ref(kind: str, name: str) -> Tree:
    return {"type": kind, "name": name}
