"""The commands that find components: `gym list` and `gym search`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from gym_core.authoring.lookup import find_component
from gym_core.cli import flags
from gym_core.cli.flags import argument, value
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import format_table, stdout_to_stderr
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.registry import listing
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import Entry

LIST_TYPES = (
    "environments",
    "benchmarks",
    "rewards",
    "agents",
    "models",
    "sandboxes",
    "executors",
    "exporters",
    "storages",
    "task-sources",
    "resources-servers",
    "plugins",
)
_FILTERS = (
    value("--kind", "KIND", f"Only one of {', '.join(flags.KINDS)}.", choices=flags.KINDS),
    value("--domain", "DOMAIN", "Only this domain, such as math or coding."),
    value("--modality", "MODALITY", "Only this modality, such as text."),
    value("--licensing", "LICENSE", "Only this licence, such as MIT."),
    value("--status", "STATUS", "Only experimental, or no-manifest.", choices=("experimental", "no-manifest")),
    value("--lifecycle", "STAGE", "Only active, or deprecated.", choices=("active", "deprecated")),
)
_FILTER_KEYS = {"catalog_kind": "kind"}


@command(
    "List what the plugins offer, or show one component.",
    "gym list environments calculator",
    argument("type", f"One of {', '.join(LIST_TYPES)}. Default: all components.", choices=LIST_TYPES),
    argument("name", "Show this one: its tools, task fields, options and origin."),
    *_FILTERS,
    flags.SEARCH_DIR,
    flags.JSON,
    keys={"component_name": "name", **_FILTER_KEYS},
)
def list_components(call: Call) -> int:
    catalog, type_, name = open_catalog(call.keywords), call.keywords.get("type"), call.keywords.get("name")
    if type_ == "plugins":
        _show_plugins(call, catalog, name)
        return 0
    catalog.warn_of_broken_plugins()
    if name is None:
        _show_entries(call, catalog, listing.listed(catalog, type_, _filters(call)), type_, "Nothing matches.")
    else:
        _show_details(call, catalog, type_, name)
    return 0


@command(
    "Find components by name, description, domain or tag. Typos are forgiven.",
    "gym search benchmarks school math",
    argument("query", "Some words. A type, as in gym list, may come first.", nargs="*"),
    *_FILTERS,
    flags.SEARCH_DIR,
    flags.JSON,
    keys=_FILTER_KEYS,
)
def search_components(call: Call) -> int:
    words = list(call.keywords.get("query", ()))
    if len(words) == 1 and words[0] in listing.TYPES:
        return list_components.handler(dataclasses.replace(call, keywords=call.keywords | {"type": words[0]}))
    type_ = words.pop(0) if len(words) > 1 and words[0] in listing.TYPES else None
    if not "".join(words).strip():
        raise UsageError("Say what to search for, as in: gym search math")
    catalog = open_catalog(call.keywords)
    catalog.warn_of_broken_plugins()
    found = listing.search(listing.listed(catalog, type_, _filters(call)), " ".join(words))
    _show_entries(call, catalog, found, type_, f"Nothing matches '{' '.join(words)}'. gym list shows everything.")
    return 0


def _filters(call: Call) -> dict[str, str]:
    return {field: call.keywords[field] for field in listing.FILTERS if field in call.keywords}


def _show_entries(call: Call, catalog: Catalog, entries: Sequence[Entry], type_: str | None, if_none: str) -> None:
    rows = listing.rows(catalog, entries, type_)
    table = [
        (row["name"], listing.kind_name(entry), entry.get("domain"), entry.plugin.origin, _description(entry))
        for row, entry in zip(rows, entries, strict=True)
    ]
    call.report(rows, format_table(("NAME", "KIND", "DOMAIN", "FROM", "DESCRIPTION"), table) if table else if_none)


def _description(entry: Entry) -> str:
    aliases = f" (also {', '.join(entry.get('aliases'))})" if entry.get("aliases") else ""
    deprecated = "Deprecated. " if entry.get("lifecycle") == "deprecated" else ""
    return f"{deprecated}{entry.get('description', '')}{aliases}"


def _show_details(call: Call, catalog: Catalog, type_: str | None, name: str) -> None:
    from gym_core.authoring.describe import details

    try:
        kind = call.keywords.get("kind")
        entry = catalog.find(name, *listing.TYPES[type_]) if type_ and not kind else find_component(catalog, name, kind)
    except UsageError as error:
        raise GymError(str(error)) from None  # NeMo Gym exits with 1 here.
    with stdout_to_stderr():
        shown = details(catalog, entry)
    title = f"{shown['name']} ({', '.join(filter(None, (shown['type'], shown['domain'])))})"
    lines = [title, shown["description"] or "", "", _format_facts(shown["details"])]
    call.report(shown, [*lines, "", "Run it:", f"  {shown['usage_example']}"])


def _format_facts(facts: dict[str, Any]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join(f"  {key:<{width}}" + str(text).replace("\n", "\n  " + " " * width) for key, text in facts.items())


def _show_plugins(call: Call, catalog: Catalog, name: str | None) -> None:
    rows = [row for row in listing.plugin_rows(catalog) if name in (None, row["name"], row["origin"])]
    if not rows and name:
        raise GymError(f"Unknown plugin '{name}'.{did_you_mean(name, (one.name for one in catalog.plugins))}")
    offers = [[*row["components"], *(f"{one} (shadowed)" for one in row["shadowed"])] for row in rows]
    table = [
        (row["name"], row["version"], row["status"], row["origin"], ", ".join(names))
        for row, names in zip(rows, offers, strict=True)
    ]
    broken = [f"\n{row['name']} is broken: {row['problem']}" for row in rows if row["problem"]]
    call.report(rows, [format_table(("NAME", "VERSION", "STATUS", "FROM", "OFFERS"), table), *broken])
