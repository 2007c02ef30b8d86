"""The command `gym search`, which looks through what is installed and what the indexes offer."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gym_core.cli import flags
from gym_core.cli.catalog import (
    FILTER_KEYS,
    FILTERS,
    description_cell,
    filters_of,
    list_components,
    listed_catalog,
    name_cell,
    readiness_keys,
    runs_here,
)
from gym_core.cli.flags import argument, switch, value
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import format_table, show, show_json
from gym_core.errors import UsageError
from gym_core.registry import listing
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import WORKLOADS, Entry
from gym_core.registry.needs import Readiness
from gym_core.registry.search import Matches, search
from gym_core.roots import as_list
from gym_core.sharing.index import Index, Offers, canonical, load_all, named_indexes

_BEST = 10


@command(
    "Find components by name, description, domain or tag, also in indexes. Typos are forgiven.",
    "gym search benchmarks school math",
    argument("query", "Some words. A type, as in gym list, may come first.", nargs="*"),
    *FILTERS,
    value("--limit", "N", f"Show the best N. Default: {_BEST}, or all with --json.", type=int),
    flags.INDEX,
    switch("--refresh", "Read the indexes again, even if the cache is recent."),
    flags.SEARCH_DIR,
    flags.JSON,
    keys=FILTER_KEYS,
)
def search_components(call: Call) -> int:
    words, limit = list(call.keywords.get("query", ())), call.keywords.get("limit")
    type_ = words.pop(0) if words and words[0] in listing.TYPES else None
    if not ("".join(words).strip() or type_):
        raise UsageError("Say what to search for, as in: gym search math")
    if limit is not None and limit < 1:
        raise UsageError("--limit should be a whole number, 1 or more.")
    catalog = listed_catalog(call)
    indexes = named_indexes(as_list(call.keywords.get("index")), catalog.roots)
    if not (words or indexes):
        return list_components.handler(dataclasses.replace(call, keywords=call.keywords | {"type": type_}))
    catalog.warn_of_broken_plugins()
    load_all(indexes, call.keywords.get("refresh", False))
    found = _Search(catalog, indexes, type_, filters_of(call), " ".join(words))
    if (found.matches.unknown or found.matches.is_partial) and (
        cached := [one for one in indexes if one.is_remote and one.is_from_cache]
    ):
        load_all(cached, refresh=True)  # What is sought may have been published just now.
        found = _Search(catalog, indexes, type_, filters_of(call), " ".join(words))
    if call.json:
        show_json(found.rows(found.matches.entries[:limit]))
    else:
        show("\n".join(found.describe(limit or _BEST)))
    return 0


class _Search:
    """The result of one query, among the components that are here and those that the indexes offer."""

    def __init__(
        self, catalog: Catalog, indexes: Sequence[Index], type_: str | None, filters: Mapping[str, str], query: str
    ) -> None:
        self._query, self._type, self._has_indexes = query, type_, bool(indexes)
        self._readiness, self._offers, self._visible = Readiness(catalog), Offers(indexes), catalog.visible()
        self._in_index: dict[Entry, Entry] = {}
        """For each entry that an index has, installed or not, the index's entry."""
        packages = {one: canonical(one.origin) for one in catalog.plugins if one.installed}
        here = {(packages.get(one.plugin), one.kind, one.name): one for one in self._visible}
        plugins = {name: plugin for plugin, name in packages.items()}
        self._absent: dict[Entry, None] = {}
        for entry in self._offers.entries:
            package = entry.plugin.origin
            if installed := here.get((package, entry.kind, entry.name)):
                self._in_index[installed] = entry
            elif entry.kind == "plugins" and package in plugins:  # It is installed, and has no component to list.
                self._visible.append(installed := Entry(entry.kind, entry.name, plugins[package], entry.fields))
                self._in_index[installed] = entry
            elif package not in plugins or _is_newer(entry.plugin.version, plugins[package].version):
                self._in_index[entry], self._absent[entry] = entry, None
        entries = listing.listed([*self._visible, *self._absent], type_, filters)
        self.matches = search(entries, query) if query else Matches(entries, [], {}, False)

    def rows(self, entries: Sequence[Entry]) -> list[dict[str, Any]]:
        rows = listing.rows(entries, self._visible, self._type)
        for row, entry in zip(rows, entries, strict=True):
            if entry in self._absent:
                row |= {"installed": False, "runs_here": False, "lacks": ["installing"]}
            else:
                row |= {"installed": True} | readiness_keys(self._readiness.lacks(entry))
            if offered := self._in_index.get(entry):
                package = self._offers.plugins[offered.plugin.origin]
                stated = {key: offered.get(key) for key in ("tasks", "needs", "checks", "audit")}
                row["index"] = {"location": self._offers.index_of[package.name].label, "package": package.name}
                row["index"] |= {"version": package.version, "sha256": package.sha256, "publisher_says": stated}
                row["install_command"] = self._install_command(entry)
        return rows

    def describe(self, limit: int) -> Iterator[str]:
        matches = self.matches
        if not matches.entries:
            more = "" if self._has_indexes else " With --index, gym search also finds what is not installed."
            yield f"Nothing matches '{self._query or self._type}'. gym list shows what is installed.{more}"
            return
        yield from (f"Nothing has '{term}', so these match '{word}'." for term, word in matches.corrected.items())
        yield from (f"Nothing has '{term}', so that word is left out." for term in matches.unknown)
        if matches.is_partial:
            yield "Nothing matches all the words. These match the most."
        counts = listing.folded(matches.entries)
        best = list(counts)[:limit]
        table = [
            (
                name_cell(row["name"], counts[entry]),
                listing.kind_name(entry),
                "not installed" if entry in self._absent else runs_here(self._readiness.lacks(entry)),
                entry.plugin.origin,
                description_cell(entry),
            )
            for row, entry in zip(listing.rows(best, self._visible, self._type), best, strict=True)
        ]
        header, *lines = format_table(("NAME", "KIND", "RUNS HERE", "FROM", "DESCRIPTION"), table).splitlines()
        yield header
        for line, entry in zip(lines, best, strict=True):
            yield line
            yield from self._describe_offer(entry)
        if len(counts) > limit:
            yield f"{len(counts) - limit:,} more match. --limit shows them."

    def _describe_offer(self, entry: Entry) -> Iterator[str]:
        if not (offered := self._in_index.get(entry)):
            return
        install_command = self._install_command(entry)
        if install_command or offered.plugin.version == entry.plugin.version:
            yield f"    {describe_statement(offered.plugin.version, offered.fields)}"
        if install_command:
            yield f"    {'Install' if entry is offered else f'Upgrade from {entry.plugin.version}'}: {install_command}"

    def _install_command(self, entry: Entry) -> str | None:
        offered = self._in_index[entry]
        is_wanted = entry is offered or _is_newer(offered.plugin.version, entry.plugin.version)
        return self._offers.install_command(offered) if is_wanted else None


def describe_statement(version: str | None, fields: Mapping[str, Any]) -> str:
    """Return what a catalogue says of a component. Nobody but its publisher has made those checks."""
    facts = [f"Version {version}", fields.get("license")]
    facts += [f"{fields['tasks']:,} tasks"] if "tasks" in fields else []
    needs = [
        need if " " in need else "a sandbox" if need == "sandbox" else f"a {need} model"
        for need in fields.get("needs", ())
    ]
    facts += [f"needs {' and '.join(needs)}"] if needs else []
    said = []
    if checks := fields.get("checks"):
        others = "".join(f", {checks[key]} {key}" for key in ("failed", "skipped") if checks[key])
        said.append(f"{checks['passed']} contract {'check' if checks['passed'] == 1 else 'checks'} passed{others}")
    if audit := fields.get("audit"):
        said.append(_describe_audit(audit))
    elif checks and fields["kind"] in WORKLOADS:
        said.append("it was not audited")
    statement = f"Its publisher says: {'; '.join(said)}." if said else "Its publisher states no checks."
    return f"{', '.join(filter(None, facts))}. {statement}"


def _describe_audit(audit: Mapping[str, int]) -> str:
    faults = [
        f"{audit[key]} {key.replace('_', ' ')}" for key in ("false_accepts", "false_rejects", "crashes") if audit[key]
    ]
    found = f"the audit of {audit['tasks']:,} tasks found {', '.join(faults) or 'no fault'}"
    if not audit["right_answers"]:
        return f"{found} but could try no right answer"
    return f"{found} but left some unchecked" if audit["unchecked"] else found


def _is_newer(offered: str | None, installed: str | None) -> bool:
    if offered == installed:
        return False
    from packaging.version import InvalidVersion, Version

    try:
        return Version(offered or "") > Version(installed or "")
    except InvalidVersion:
        return True
