"""What NeMo Gym's way of configuring adds to ours: selectors that stand for configs, directives and agent templates.

Where a configuration has server blocks, each of our components that it selects becomes a block too. NeMo Gym's paths,
overrides and directives can then reach that component, with no copy of NeMo Gym at hand.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core.config.compose import Config, Layer
from gym_core.config.settings import POLICY_MODEL, is_block
from gym_core.config.trees import MISSING, Tree, merge, walk
from gym_core.errors import GymError, did_you_mean
from gym_core.nemo import layout
from gym_core.nemo.blocks import AGENTS, ENVIRONMENT_SERVERS, JUDGE, JUDGE_FIELD, MODELS, RESOURCES, instances_in, ref
from gym_core.plan.spec import default_agent, names_of
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import SELECTOR_KINDS, WORKLOADS, Entry
from gym_core.roots import Roots, as_list
from gym_core.store.rows import ServerNames
from gym_core.yamlio import MAX_DEPTH, MAX_VALUES

SELECTS = "_selects"
"""The field of a generated resources server that holds the kind and the name of the entry that it stands for."""
SINGLE_TURN_SERVERS = ("single_agent_turn", "single_agent_turn_legacy")

_PARTNER_KINDS = {"model_type": ("model_types",), "agent_type": ("agents",)}

_OF_THE_POLICY = {"base_url": "${policy_base_url}", "api_key": "${policy_api_key}", "model": "${policy_model_name}"}
_CARRIED_OVER = ("resources_server", "model_server", "datasets")
_AS_VALUE = re.compile(r"\$\{(inherit_from|copy):([^}]*)\}")
_ELSE_THE_POLICYS = re.compile(r"\$\{oc\.select:(judge_\w+), *\$\{policy_\w+\}\}")


def config_at(path: str, roots: Roots) -> Tree | None:
    """Return the config of our component that NeMo Gym has at this path, if there is one."""
    for kind in SINGLE_TURN_SERVERS:
        if path == f"{ENVIRONMENT_SERVERS}/{kind}/configs/{kind}.yaml":
            refs = {"resources_server": ref(RESOURCES, MISSING), "agent_server": ref(AGENTS, MISSING)}
            return {kind: _block(ENVIRONMENT_SERVERS, kind, **refs)}
    if not (selected := layout.selected_by(path)):
        return None
    (kind, name), catalog = selected, Catalog(roots)
    kinds = (kind, *WORKLOADS[:2]) if kind in WORKLOADS[:2] else (kind,)
    found = next((one for one in kinds if catalog.candidates(one, name)), None)
    return _config_of(catalog, catalog.choose(found, name), name) if found else None


def selected_configs(tree: Tree, roots: Roots, always: bool) -> tuple[list[Config], set[str]]:
    """Return the configs that the selectors in a tree stand for, and the keys of those selectors.

    Unless `always` is set, there are none if the tree has no server blocks and selects no config of NeMo Gym's.
    """
    kinds_of = SELECTOR_KINDS | _PARTNER_KINDS
    chosen = {
        key: as_list(tree[key])
        for key in kinds_of
        if isinstance(tree.get(key), str | list) and tree[key] and all(isinstance(one, str) for one in tree[key])
    }
    wanted = [(name, kinds_of[key]) for key, names in chosen.items() for name in names]
    catalog = functools.cache(lambda: Catalog(roots))  # It takes a while, and most runs find no folder to look in.

    def config(name: str, kinds: Sequence[str]) -> Config:
        partner = catalog().config_entry(kinds[0], name) if kinds[0] not in WORKLOADS else None
        entry = partner or catalog().find(name, *kinds)
        return Path(entry.get("config")) if entry.get("config") else _config_of(catalog(), entry, name)

    def is_in_layout(name: str, kinds: Sequence[str]) -> bool:
        bare = name.removeprefix(f"{RESOURCES}/")
        return any(layout.find(kind, bare, roots) for kind in kinds) and isinstance(config(name, kinds), Path)

    has_blocks = any(map(is_block, tree.values())) or any("_inherit_from" in path for path, _ in walk(tree))
    if tree.get("no_serve") or not (always or has_blocks or any(is_in_layout(*one) for one in wanted)):
        return [], set()
    return [config(*one) for one in wanted], set(chosen)


def without_self_judging(layers: Iterable[Layer], given: Iterable[Layer], roots: Roots) -> list[Layer]:
    """Return the layers, with the run's judge wherever a config that NeMo Gym ships uses the policy as the judge.

    The layers in `given` are left as they are, since the user has passed those files by their paths.
    """
    passed = {Path(origin).resolve() for origin, _ in given}
    installs = [root for root in roots if (root / "nemo_gym").is_dir()]

    def is_shipped(file: Path) -> bool:
        return any(map(file.absolute().is_relative_to, installs)) and file.resolve() not in passed

    return [(origin, _with_own_judge(layer) if is_shipped(Path(origin)) else layer) for origin, layer in layers]


def expand(tree: Tree) -> Tree:
    """Return the tree with its directives applied, and with an agent template in the place of the other agents."""
    tree, heirs = apply_directives(tree, _implied_policy(tree))
    _follow_heirs(tree, heirs)
    return _swap_agents(tree)


def split_agent_ref(catalog: Catalog, name: str) -> tuple[str, str] | None:
    """Return the environment and the agent in one of NeMo Gym's instance names, such as `mcqa_simple_agent`."""
    for entry in catalog.entries:
        if entry.get("instances", {}).get("agent") == name:
            return entry.name, default_agent([entry])
    agents = sorted({entry.name for entry in catalog.entries if entry.kind == "agents"}, key=len, reverse=True)
    agent = next((one for one in agents if name.endswith(f"_{one}_agent")), None)
    return (name.removesuffix(f"_{agent}_agent"), agent) if agent else None


def implementation_name(agent: Entry) -> str:
    return next((alias for alias in agent.get("aliases", ()) if alias == f"{agent.name}_agent"), agent.name)


def environment_blocks(names: ServerNames, name: str, entry: Entry | None, agent: str, **fields: Any) -> Tree:
    """Return the blocks of an environment's three servers. `agent` is the implementation of its agent server."""
    about = {key: entry.get(key) for key in ("domain", "description") if entry and entry.get(key)}
    return {
        names.resources: _block(RESOURCES, name.partition("/")[0], **about, **fields),
        names.agent: _agent_block(agent, names.resources),
        names.environment_server: _block(
            ENVIRONMENT_SERVERS, names.environment_server_type, agent_server=ref(AGENTS, names.agent)
        ),
    }


def model_block(entry: Entry | None, name: str, **fields: Any) -> Tree:
    """Return the block of a model type that was asked for as `name`, with `fields` spelt as NeMo Gym has them there."""
    prefix = "openai_" if name.endswith("openai_model") else ""
    fields = {prefix + key: value for key, value in fields.items()}
    flavor = entry.get("options") if entry and entry.flavor_of else {}
    return _block(MODELS, name.partition("/")[0], **fields | flavor)


def _config_of(catalog: Catalog, entry: Entry, name: str) -> Tree:
    """Return the server blocks for one of our components. `name` is what was asked for, and may be an alias."""
    if entry.kind == "model_types":
        return {POLICY_MODEL: model_block(entry, name, **_OF_THE_POLICY)}
    if entry.kind == "agents":
        return {name: _agent_block(implementation_name(entry), MISSING)}
    agent = catalog.find(default_agent(catalog.lineage(entry)), "agents")
    names = names_of(entry, agent.name)
    return environment_blocks(names, entry.name, entry, implementation_name(agent), _selects=[entry.kind, entry.name])


def _block(kind: str, implementation: str, **fields: Any) -> Tree:
    return {kind: {implementation: {"entrypoint": "app.py", **fields}}}


def _agent_block(implementation: str, resources: str) -> Tree:
    return _block(
        AGENTS, implementation, resources_server=ref(RESOURCES, resources), model_server=ref(MODELS, POLICY_MODEL)
    )


def _with_own_judge(value: Any, key: str = "") -> Any:
    """Return a config that asks for the run's judge wherever it uses the policy as the judge."""
    if key == JUDGE_FIELD and isinstance(value, dict) and value.get("name") == POLICY_MODEL:
        return value | {"name": JUDGE}
    if isinstance(value, dict):
        return {name: _with_own_judge(child, name) for name, child in value.items()}
    if isinstance(value, str) and (found := _ELSE_THE_POLICYS.fullmatch(value)):
        return "${judge_base_url}" if found[1] == "judge_base_url" else f"${{oc.select:{found[1]},null}}"
    return value


def _implied_policy(tree: Tree) -> Tree:
    """Return the block of a policy that only the run's settings give, as a source for directives.

    An instance has one implementation, so the block takes the one under which an override or a copy sets its fields.
    """
    own = tree.get(POLICY_MODEL)
    blocks = [one for one in tree.values() if is_block(one) and isinstance(one.get(MODELS), dict)]
    if own is not None and (own not in blocks or any(path.endswith(".entrypoint") for path, _ in walk(own))):
        return {}
    related = [one for one in blocks if one is own or POLICY_MODEL in (one.get("_copy"), one.get("_inherit_from"))]
    usual = tree.get("model_type") or ("chat" if tree.get("model_url") or tree.get("policy_base_url") else "local")
    name = next((name for one in related for name in one[MODELS]), usual)
    return {POLICY_MODEL: model_block(None, str(name), **_OF_THE_POLICY)}


def _follow_heirs(tree: Tree, heirs: Mapping[str, list[str]]) -> None:
    """Point an environment server whose agent is gone at the one agent that inherits from it. Other refs stay."""
    for environment_server in (one for one in instances_in(tree).values() if one.type == ENVIRONMENT_SERVERS):
        agent = environment_server.ref("agent_server") or ""
        living = [name for name in heirs.get(agent, ()) if name in tree]
        if agent not in tree and len(living) == 1:
            environment_server.fields["agent_server"]["name"] = living[0]


def _swap_agents(tree: Tree) -> Tree:
    """Replace each agent that has a resources server with the template: an agent whose resources server is `???`."""
    instances = instances_in(tree)
    agents = [one for one in instances.values() if one.type == AGENTS]
    templates = [one for one in agents if one.ref("resources_server") == MISSING]
    others = [one for one in agents if one.ref("resources_server") not in (None, MISSING)]
    if templates and not others and (alone := next((one for one in agents if one not in templates), None)):
        raise GymError(f"{alone.path} has no resources_server, so '{templates[0].name}' cannot take its place.")
    if not (templates and others):
        return tree
    if len(templates) > 1:
        raise GymError(f"'{templates[0].name}' and '{templates[1].name}' are both agent templates. Give only one.")
    template, renamed = templates[0], {}
    swapped = {key: value for key, value in tree.items() if key != template.name}
    for agent in others:
        name = renamed[agent.name] = "_".join(filter(None, (agent.stem, template.implementation)))
        fields = merge(template.fields, {key: agent.fields[key] for key in _CARRIED_OVER if key in agent.fields})
        del swapped[agent.name]
        overrides = _mapping(tree, name) if name != agent.name else {}
        same = agent.block() if agent.implementation == template.implementation else {}
        swapped[name] = merge(merge({AGENTS: {template.implementation: fields}}, same), overrides)
    for environment_server in (one for one in instances.values() if one.type == ENVIRONMENT_SERVERS):
        if (agent_name := environment_server.ref("agent_server")) in renamed:
            environment_server.fields["agent_server"]["name"] = renamed[agent_name]
    moved = {old: new for old, new in renamed.items() if old != new}
    return swapped | ({"agent_map": moved | _mapping(tree, "agent_map")} if moved else {})


def _mapping(tree: Tree, key: str) -> Tree:
    if not isinstance(value := tree.get(key) or {}, dict):
        raise GymError(f"'{key}' should be a mapping, since the agent that --agent-type swaps in is merged with it.")
    return value


def apply_directives(tree: Tree, implied: Tree | None = None) -> tuple[Tree, dict[str, list[str]]]:
    """Return the tree with its directives applied, and the keys that inherit from each source, which is removed.

    The directives read the tree as if it were laid over `implied`.
    """
    expansion = _Expansion(merge(implied, tree) if implied else tree)
    try:
        expanded: Tree = _pruned(expansion.expand(tree, "", ()))
    except RecursionError:
        raise GymError("The directives nest their copies too deeply. Let fewer of them build on one another.") from None
    for source in expansion.heirs:
        *above, last = source.split(".")
        parent: Any = expanded
        for key in above:
            parent = parent.get(key) if isinstance(parent, dict) else None
        if isinstance(parent, dict):
            parent.pop(last, None)
    return expanded, {source: list(heirs) for source, heirs in expansion.heirs.items()}


class _Expansion:
    """Applies directives. Sources are read from the tree as it was at first, so the order of keys does not matter."""

    def __init__(self, snapshot: Tree) -> None:
        self.heirs: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._snapshot = snapshot
        self._copied = 0

    def expand(self, value: Any, path: str, chain: tuple[str, ...]) -> Any:
        """Return a value with its directives applied. `chain` has the sources being read, to detect a cycle."""
        if isinstance(value, str) and (match := _AS_VALUE.fullmatch(value)):
            return self._source(match[2].strip(), path, chain, inherits=match[1] == "inherit_from")
        if isinstance(value, list):
            return [self.expand(child, f"{path}.{index}", chain) for index, child in enumerate(value)]
        if not isinstance(value, dict):
            return value
        own = dict(value)
        inherited, copied = own.pop("_inherit_from", None), own.pop("_copy", None)
        own = {key: self.expand(child, f"{path}.{key}" if path else str(key), chain) for key, child in own.items()}
        if (named := inherited or copied) is None:
            return own
        source = self._source(named, path, chain, inherits=bool(inherited))
        if own and not isinstance(source, dict) and source != MISSING:
            raise GymError(f"'{path}' builds on '{named}', which is not a mapping.")
        return merge(source, own) if isinstance(source, dict) else source

    def _source(self, source: Any, heir: str, chain: tuple[str, ...], inherits: bool) -> Any:
        if not isinstance(source, str):
            raise GymError(f"The directive in '{heir}' should be a dotted path, such as mcqa_simple_agent.")
        if source in chain or len(chain) >= MAX_DEPTH:
            raise GymError(f"'{heir}' builds on itself, or on over {MAX_DEPTH} others: {' -> '.join(chain[-5:])}.")
        found: Any = self._snapshot
        for key in source.split("."):
            if found == MISSING:
                break
            if not (isinstance(found, dict) and key in found):
                hint = did_you_mean(key, map(str, found)) if isinstance(found, dict) else ""
                advice = hint or " Add the file that defines it to config_paths."
                raise GymError(f"'{heir}' builds on '{source}', which no config defines.{advice}")
            found = found[key]
        self._copied += sum(1 for _ in walk(found))
        if self._copied > MAX_VALUES:
            raise GymError(f"The directives copy more than {MAX_VALUES:,} values, the limit. The last: '{heir}'.")
        if inherits:
            self.heirs[source][heir] = None
        return _pruned(self.expand(found, source, (*chain, source)))


def _pruned(tree: Any) -> Any:
    """Apply `_delete_key`. It comes last, since the keys may come from what a mapping further out inherits."""
    for _, value in walk(tree):
        if isinstance(value, dict) and (unwanted := value.pop("_delete_key", None)):
            for key in unwanted if isinstance(unwanted, list) else str(unwanted).split(","):
                value.pop(str(key).strip(), None)
    return tree
