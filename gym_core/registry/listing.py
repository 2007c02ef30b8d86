"""Listing and searching components, in NeMo Gym's JSON shapes. No plugin's code is imported."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import KINDS, PROFILES, WORKLOADS, Entry, Plugin

TYPES = {
    "environments": WORKLOADS,
    "benchmarks": ("benchmarks",),
    "resources-servers": ("resources_servers", "environments"),
    "rewards": ("rewards",),
    "agents": ("agents",),
    "models": ("model_types",),
    "sandboxes": ("sandboxes",),
    "executors": ("executors",),
    "exporters": ("exporters",),
    "storages": ("storages",),
    "task-sources": ("task_sources",),
}
"""What can be listed, with the kinds that each covers. Where two kinds have a name, the first wins."""

FILTERS = ("kind", "domain", "modality", "licensing", "status", "lifecycle")

_KIND_NAMES = {kind: noun for kind, noun in KINDS.items() if kind != "resources_servers"} | {"model_types": "model"}
_WEIGHTS = {"description": 1.0, "domain": 2.0, "tags": 2.0, "aliases": 3.0}
_NAME_WEIGHT = 4.0
_TYPO_RATIO = 0.7


def listed(catalog: Catalog, type_: str | None, filters: Mapping[str, str]) -> list[Entry]:
    """Return the entries of one type, or of all, whose catalog fields equal the filters in any letter case."""
    entries = [one for one in catalog.visible() if one.kind in TYPES.get(type_ or "", KINDS.keys() - {"commands"})]
    if type_ == "resources-servers":
        presets = {one.name for one in entries if one.kind == "resources_servers"}
        entries = [one for one in entries if one.kind == "resources_servers" or one.name not in presets]
    for field, wanted in filters.items():
        entries = [one for one in entries if str(_catalog_row(one).get(field)).casefold() == str(wanted).casefold()]
    return entries


def rows(catalog: Catalog, entries: Sequence[Entry], type_: str | None) -> list[dict[str, Any]]:
    ours = {one.name for one in catalog.entries if one.kind == "environments"}
    result = []
    for entry in entries:
        row = {"name": entry.name, "description": entry.get("description")}
        if type_ == "agents":
            row |= {"pattern": "A (composable)", "self_contained": False, "variants": list(entry.get("flavors", ()))}
        elif type_ == "models":
            row |= {"model": entry.name, "model_group": entry.name.partition("/")[0]}
        elif type_ == "resources-servers":
            row["domain"] = entry.get("domain")
        else:
            row |= _catalog_row(entry)
            if entry.kind == "resources_servers" and entry.name in ours:
                row["name"] = f"resources_servers/{entry.name}"
        result.append(
            row | {"aliases": entry.get("aliases", []), "tags": entry.get("tags", []), "origin": entry.plugin.origin}
        )
    return result


def kind_name(entry: Entry) -> str:
    return _KIND_NAMES.get(entry.kind, "environment")


def version_of(entry: Entry) -> str | None:
    version: str | None = entry.get("version", entry.plugin.version)
    return version


def status_of(entry: Entry) -> dict[str, str]:
    """Return an entry's `status` field. As in NeMo Gym, a stable component has none."""
    if entry.get("experimental"):
        return {"status": "experimental"}
    return {} if entry.plugin.manifest else {"status": "no-manifest"}


def _catalog_row(entry: Entry) -> dict[str, Any]:
    return {
        "kind": kind_name(entry),
        **status_of(entry),
        "domain": entry.get("domain"),
        "version": version_of(entry),
        "integration_profile": entry.get("profile", PROFILES[0] if entry.kind in WORKLOADS else None),
        "modality": entry.get("modality", "text"),
        "licensing": entry.get("license"),
        "lifecycle": entry.get("lifecycle", "active"),
    }


def plugin_rows(catalog: Catalog) -> list[dict[str, Any]]:
    offers: dict[Plugin, list[str]] = {plugin: [] for plugin in catalog.plugins}
    shadowed: dict[Plugin, list[str]] = {plugin: [] for plugin in catalog.plugins}
    visible = set(catalog.visible())
    for entry in (*catalog.entries, *catalog.set_aside):
        if not entry.problem:
            (offers if entry in visible else shadowed)[entry.plugin].append(entry.name)
    return [
        {
            "name": plugin.name,
            "origin": plugin.origin,
            "version": plugin.version,
            "status": "broken" if plugin.problem else "ok",
            "problem": plugin.problem,
            "components": offers[plugin],
            "shadowed": shadowed[plugin],
            "path": str(plugin.folder) if plugin.folder else None,
        }
        for plugin in catalog.plugins
    ]


def search(entries: Sequence[Entry], query: str) -> list[Entry]:
    """Return the entries that match the most words of the query, best first.

    A word matches a whole word, the start of one, or a part of one. Only a word that nothing holds whole is taken
    for a typo. A match counts most in the name, then in aliases, the domain and tags, and least in the description.
    """
    words_of = [_weighted_words(entry) for entry in entries]
    vocabulary = {word for words in words_of for word in words}
    typed = _words(query)
    likenesses = [_likeness(term, vocabulary) for term in dict.fromkeys(typed)]
    matched, total = {}, {}
    for entry, words in zip(entries, words_of, strict=True):
        scores = [max((like.get(word, 0) * weight for word, weight in words.items()), default=0) for like in likenesses]
        matched[entry], total[entry] = sum(map(bool, scores)), sum(scores)
    most = max(matched.values(), default=0)
    best = [one for one in entries if most and matched[one] == most]
    return sorted(best, key=lambda one: (_words(one.name) != typed, -total[one], len(one.name), one.name))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _weighted_words(entry: Entry) -> dict[str, float]:
    words: dict[str, float] = {}
    for key, weight in _WEIGHTS.items():
        value = entry.get(key, "")
        words |= dict.fromkeys(_words(value if isinstance(value, str) else " ".join(value)), weight)
    name = _words(entry.name)
    return words | dict.fromkeys(["".join(name), *name], _NAME_WEIGHT)


def _likeness(term: str, vocabulary: Collection[str]) -> dict[str, float]:
    """Return how well a term matches each word that it matches at all, up to 1."""
    found = {
        word: 1.0 if word == term else 0.7 if word.startswith(term) else 0.4 for word in vocabulary if term in word
    }
    if term in found:
        return found
    near = difflib.get_close_matches(term, vocabulary, n=50, cutoff=0.85 if found else _TYPO_RATIO)
    return {word: 0.6 * difflib.SequenceMatcher(None, term, word).ratio() ** 2 for word in near} | found
