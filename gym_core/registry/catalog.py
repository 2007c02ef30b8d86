"""The components of all plugins, by kind and name."""

import contextlib
import dataclasses
import functools
import logging
import os
import shlex
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.registry.discovery import discover, import_problem, import_target, was_selected
from gym_core.registry.manifest import KINDS, SELECTORS, WORKLOADS, Entry, Manifest, Plugin, ReadManifest, read_entries
from gym_core.roots import Roots, as_list, search_roots

if TYPE_CHECKING:
    from gym_core.registry.hooks import Hooks

log = logging.getLogger(__name__)

_OF_THE_GRADER = (
    "environment",
    "cases",
    "reward",
    "deterministic",
    "placement",
    "requirements",
    "agent",
    "allowed_agents",
)


class Catalog:
    """What the plugins offer. Each plugin's hooks are called on their own, so a broken one harms no other."""

    def __init__(self, roots: Roots, with_configs: bool = True, read_installed: ReadManifest | None = None) -> None:
        """Without `with_configs`, NeMo Gym's configs are not looked up, as after a configuration has been composed."""
        self.roots = roots
        self._with_configs = with_configs
        self.plugins: list[Plugin] = []
        self.entries: list[Entry] = []
        """All entries in order of priority, shadowed ones included."""
        self._framework_tasks: dict[tuple[Entry, str], Entry] = {}
        self._reported: set[Entry] = set()
        self._hook_modules: dict[Plugin, str] = {}
        self._implementers: dict[int, tuple[Plugin, object]] = {}
        """The modules and objects with `@hookimpl`s, by their ids, since two entry points may name one module."""
        for plugin, open_hooks in sorted(
            discover(roots, read_installed), key=lambda found: (found[0].rank, found[0].name)
        ):
            self.plugins.append(plugin)
            self._add(plugin, open_hooks)
        built_in = {key for one in self.entries if one.plugin.built_in for key in _keys(one)}
        self.set_aside = [one for one in self.entries if one.plugin.is_unnamed and not built_in.isdisjoint(_keys(one))]
        """Entries under the working directory that would replace a built-in, which they may only if they are named."""
        self.entries = [one for one in self.entries if one not in self.set_aside]

    def warn_of_broken_plugins(self) -> None:
        for plugin in self.plugins:
            if plugin.problem:
                log.warning("The plugin '%s' (%s) is broken: %s", plugin.name, plugin.origin, plugin.problem)

    def candidates(self, kind: str, name: str) -> list[Entry]:
        """Return the entries with this name or alias, in order of priority."""
        found = [one for one in self.entries if one.kind == kind and name in one.names]
        base, _, task = name.partition("/")
        if found or not task:
            return found
        return [self._framework_task(one, task) for one in self.candidates(kind, base) if one.get("framework")]

    def _framework_task(self, base: Entry, task: str) -> Entry:
        from gym_core.registry.frameworks import task_entry

        return self._framework_tasks.setdefault((base, task), task_entry(base, task))

    def _listed_tasks(self) -> list[Entry]:
        """Return the tasks that the installed frameworks list."""
        from gym_core.registry.frameworks import task_entries

        hosts = [one for one in self.entries if one.get("framework") and not one.flavor_of]
        taken = {(one.kind, one.name) for one in self.entries}
        return [one for host in hosts for one in task_entries(host, self.roots) if (one.kind, one.name) not in taken]

    def _chosen(self, name: str, candidates: list[Entry]) -> Entry:
        chosen = _choose(name, candidates)
        if chosen.get("framework"):
            from gym_core.registry.frameworks import bind

            bind(chosen, self.roots)
        return chosen

    def trusted(self, kind: str) -> list[Entry]:
        """Return the entries whose code may run although nobody has selected them."""
        return [one for one in self.entries if one.kind == kind and not (one.plugin.is_unnamed or one.plugin.venv)]

    def tagged(self, kind: str, tag: str) -> list[str]:
        """Return the names of the trusted entries with this tag, the strongest first."""
        return list(dict.fromkeys(one.name for one in self.trusted(kind) if tag in one.get("tags", ())))

    def find(self, name: str, *kinds: str) -> Entry:
        """Return the usable entry with this name, in the first of `kinds` that has one. It may be a NeMo Gym config."""
        if name.startswith("resources_servers/") and "resources_servers" in kinds:
            return self.find(name.removeprefix("resources_servers/"), "resources_servers", "environments")
        for kind in kinds:
            if config := self.config_entry(kind, name) if kind in WORKLOADS else None:
                return config
            if self.candidates(kind, name):
                return self.choose(kind, name)
        for plugin in self.plugins:
            if plugin.problem and plugin.name.replace("-", "_") == name.replace("-", "_"):
                raise GymError(f"Cannot use '{name}': the plugin in {plugin.origin} is broken: {plugin.problem}")
        if aside := next((one for one in self.set_aside if one.kind in kinds and name in one.names), None):
            raise UsageError(why_set_aside(aside))
        noun = KINDS[kinds[0]] if set(kinds) <= set(WORKLOADS) or len(kinds) == 1 else "component"
        raise UsageError(f"Unknown {noun} '{name}'.{self._advice(name, kinds)}")

    def choose(self, kind: str, name: str) -> Entry:
        """Return the first of the `candidates`, of which there must be one."""
        chosen = self._chosen(name, self.candidates(kind, name))
        for entry in self.set_aside:
            if entry not in self._reported and not _keys(entry).isdisjoint(_keys(chosen)):
                self._reported.add(entry)
                log.warning("%s", why_set_aside(entry))
        return chosen

    def config_entry(self, kind: str, name: str) -> Entry | None:
        """Return the NeMo Gym config with this name, unless a plugin in the same or an earlier root has the name."""
        if not (self._with_configs and self.roots.have_nemo_layout()):
            return None
        from gym_core.nemo import layout

        config, rivals = layout.find(kind, name, self.roots), self.candidates(kind, name)
        return config if config and not (rivals and rivals[0].plugin.rank <= config.plugin.rank) else None

    def visible(self) -> list[Entry]:
        """Return the entries that are neither broken nor shadowed, sorted by name."""
        strongest: dict[tuple[str, str], Entry] = {}
        unshadowed = []
        for one in sorted(
            [*self.entries, *self._listed_tasks(), *self._config_entries()], key=lambda one: one.plugin.rank
        ):
            best = strongest.setdefault((one.kind, one.name), one)
            if one is best or (one.plugin.rank == best.plugin.rank and not one.get("config")):
                unshadowed.append(one)
        return sorted((one for one in unshadowed if not one.problem), key=lambda one: one.name)

    def lineage(self, entry: Entry) -> list[Entry]:
        """Return an entry, the benchmark or environment that it builds on, and so on down to the one with a class.

        A benchmark that names another environment than its base does takes only the tasks from that base.
        """
        chain = [entry]
        while base := chain[-1].get("benchmark"):
            chain.append(self._base_of(chain, chain[-1], base, ("benchmarks",)))
        builder = next((one for one in chain if one.get("environment")), entry)
        regraded = chain.index(builder) + 1
        chain[regraded:] = map(_without_grader, chain[regraded:])
        while base := builder.get("environment"):
            builder = self._base_of(chain, builder, base, WORKLOADS[:2])
            chain.append(builder)
        return chain

    def _base_of(self, chain: Sequence[Entry], builder: Entry, base: str, kinds: Sequence[str]) -> Entry:
        """Return the entry that `builder` names as its base. It is none of the `chain`, which it may shadow.

        A base in the builder's own plugin or package comes first, so that no other plugin can change its grader.
        """
        found = [one for kind in kinds for one in self.candidates(kind, base) if one not in chain]
        plugin = builder.plugin
        own = (one for one in self.set_aside if one.plugin is plugin and one.kind in kinds)
        found += [one for one in own if base in one.names and one not in chain]
        found = [one for one in found if not (plugin.installed and one.plugin.is_unnamed)] or found
        found = [one for one in found if one.plugin.origin == plugin.origin] or found
        if not found:
            advice = did_you_mean(base, {one.name for one in self.entries if one.kind in kinds} - {base})
            raise GymError(
                f"Cannot use {chain[0].label}: there is no {KINDS[kinds[0]]} '{base}' for it to build on.{advice}"
            )
        return self._chosen(base, [one for one in found if one.kind == found[0].kind])

    def hooks(self, trackers: Sequence[tuple[Plugin, object]] = ()) -> "Hooks | None":
        """Return the hooks of a run whose components have been chosen, or None if there are none."""
        for plugin in list(self._hook_modules):
            module = self._hook_modules.pop(plugin)
            if plugin.venv:
                if plugin.is_used:
                    log.warning("The hooks of %s do not run, because it is in a venv of its own.", plugin.origin)
                continue
            if plugin.is_unnamed and not plugin.is_used:
                if not any(one.plugin is plugin for one in self.entries):  # No selection could make them run.
                    log.info("The hooks of %s run only with %s.", plugin.origin, naming_flag(plugin))
                continue
            self._add(plugin, functools.partial(import_target, module, plugin))
            if plugin.problem:
                log.warning("The hooks of the plugin '%s' are broken: %s", plugin.name, plugin.problem)
        implementers = sorted(self._implementers.values(), key=lambda pair: self.plugins.index(pair[0]))
        if not (implementers or trackers):
            return None
        from gym_core.registry.hooks import Hooks

        return Hooks([*implementers, *trackers])

    def hooks_for_stored(self, environments: Collection[str]) -> "Hooks | None":
        """Return the hooks for a stored run of these environments.

        Their names come from the run's files. So a plugin under the working directory counts only if this user has
        run it before.
        """
        for entry in self.entries:
            if entry.kind in WORKLOADS and entry.name in environments and was_selected(entry.plugin, None):
                entry.plugin.is_used = True
        return self.hooks()

    def _config_entries(self) -> list[Entry]:
        """Return the components that the roots have as configs, in NeMo Gym's folder layout."""
        if not self.roots.have_nemo_layout():
            return []
        from gym_core.nemo import layout

        return list(layout.entries(self.roots))

    def _add(self, plugin: Plugin, open_hooks: Callable[[], Any]) -> None:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # What a plugin prints must not end up in our JSON.
                hooks = open_hooks()
                if isinstance(hooks, Manifest):
                    self._read_manifest(plugin, hooks)
                elif id(hooks) not in self._implementers:
                    self._read_hooks(plugin, hooks)
        except (Exception, SystemExit) as error:
            log.debug("The plugin '%s' raised", plugin.name, exc_info=True)
            plugin.problem = import_problem(error, plugin)

    def _read_manifest(self, plugin: Plugin, manifest: Manifest) -> None:
        if manifest.hooks:
            self._hook_modules[plugin] = manifest.hooks
        for kind in KINDS:
            if kind in manifest.sections:
                self._add_entries(plugin, kind, manifest.sections[kind])

    def _add_entries(self, plugin: Plugin, kind: str, descriptions: Any) -> None:
        for entry in read_entries(kind, descriptions or {}, plugin):
            self.entries.append(entry)
            plugin.problem = plugin.problem or entry.problem

    def _read_hooks(self, plugin: Plugin, hooks: Any) -> None:
        """Add the components that a module or a class offers through hooks, and keep it for the hooks of a run."""
        from gym_core.registry.hooks import checked_hooks

        implementer = hooks() if isinstance(hooks, type) else hooks
        implementations = checked_hooks(implementer)
        if not implementations:
            raise GymError("it has neither a gym.yaml in its package nor a @hookimpl.")
        self._implementers[id(hooks)] = plugin, implementer
        for kind in KINDS:
            if offer := implementations.get(f"gym_{kind}"):
                self._add_entries(plugin, kind, offer())

    def _advice(self, name: str, kinds: Sequence[str]) -> str:
        for kind, flag in SELECTORS.items():
            if kinds[0] in SELECTORS and (self.candidates(kind, name) or self.config_entry(kind, name)):
                return f" Did you mean {flag} {name}?"
        from gym_core.sharing.index import install_advice

        if advice := install_advice(name, kinds, self.roots):
            return advice
        configs = self._config_entries() if kinds[0] in WORKLOADS else ()
        usable = [one for one in (*self.entries, *configs) if one.kind in kinds]
        names = sorted({one.name for one in usable})
        if flavors := [one for one in names if one.startswith(f"{name}/")]:
            return f" Name one of its configs: {', '.join(flavors)}."
        base, _, task = name.partition("/")
        if task and did_you_mean(base, hosts := [one.name for one in usable if one.get("framework")]):
            return did_you_mean(name, [f"{host}/{task}" for host in hosts])
        advice = did_you_mean(name, [*names, *(alias for one in usable for alias in one.get("aliases", ()))])
        advice = advice or (f" Known: {', '.join(names)}." if len(names) <= 10 else " gym list shows what there is.")
        if broken := [plugin.name for plugin in self.plugins if plugin.problem]:
            advice += f" It may belong to a broken plugin ({', '.join(broken)}): gym list plugins gives the cause."
        return advice


def open_catalog(keywords: Mapping[str, Any]) -> Catalog:
    """Return the catalog for a call's keywords, of which it uses `search_dir`."""
    return Catalog(search_roots(as_list(keywords.get("search_dir"))))


def naming_flag(plugin: Plugin) -> str:
    """Return the flag that names the folder of a plugin under the working directory."""
    return f"--search-dir {shlex.quote(os.path.relpath(plugin.folder or '.'))}"


def why_set_aside(entry: Entry) -> str:
    """Return the message for an entry that is not used because a built-in has its name."""
    return (
        f"{entry.plugin.origin} is not used for {entry.label}, because a built-in has that name. "
        f"To replace the built-in, give {naming_flag(entry.plugin)}."
    )


def _without_grader(benchmark: Entry) -> Entry:
    """Return a benchmark's entry with only what describes its tasks."""
    fields = {key: value for key, value in benchmark.fields.items() if key not in _OF_THE_GRADER}
    return dataclasses.replace(benchmark, fields=fields | {"options": {}})


def _keys(entry: Entry) -> set[tuple[str, str]]:
    """Return the kind and name of each way to select an entry. Environments and presets stand in for each other."""
    kind = "environments" if entry.kind == "resources_servers" else entry.kind
    return {(kind, name) for name in entry.names}


def _choose(name: str, candidates: list[Entry]) -> Entry:
    best, *others = candidates
    rivals = [one for one in others if one.plugin.rank == best.plugin.rank]
    if rivals:
        raise GymError(
            f"Two plugins offer the {KINDS[best.kind]} '{name}': {best.plugin.origin} and {rivals[0].plugin.origin}. "
            "Remove or rename one, or put the folder of one first with --search-dir."
        )
    if best.problem:
        raise GymError(f"Cannot use {best.label} from {best.plugin.origin}: {best.problem}")
    if others:
        is_surprising = best.plugin.is_unnamed and best.plugin.name != others[0].plugin.name
        report = log.warning if is_surprising else log.info
        report("Using %s from %s, which shadows %s", best.label, best.plugin.origin, others[0].plugin.origin)
    best.plugin.is_used = True
    return best
