"""The command `gym list`, and the cells of a table of components."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gym_core.authoring.lookup import find_component
from gym_core.cli import flags
from gym_core.cli.flags import argument, value
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import format_table, show, show_json, stdout_to_stderr
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.registry import listing
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import Entry
from gym_core.registry.needs import Lack, Readiness
from gym_core.roots import as_list, search_roots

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
FILTERS = (
    value("--kind", "KIND", f"Only one of {', '.join(flags.KINDS)}.", choices=flags.KINDS),
    value("--domain", "DOMAIN", "Only this domain, such as math or coding."),
    value("--modality", "MODALITY", "Only this modality, such as text."),
    value("--licensing", "LICENSE", "Only this licence, such as MIT."),
    value("--status", "STATUS", "Only experimental, or no-manifest.", choices=("experimental", "no-manifest")),
    value("--lifecycle", "STAGE", "Only active, or deprecated.", choices=("active", "deprecated")),
)
FILTER_KEYS = {"catalog_kind": "kind"}
_HEADINGS = {
    "environments": "Environments (--environment NAME)",
    "benchmarks": "Benchmarks (--benchmark NAME)",
    "resources_servers": "Resources servers, with NeMo Gym's names and rewards (--resources-server NAME)",
    "rewards": "Rewards (--reward NAME)",
    "agents": "Agents (--agent NAME)",
    "model_types": "Models (--model-type NAME)",
    "sandboxes": "Sandboxes (--sandbox NAME)",
    "executors": "Executors (--executor NAME)",
    "exporters": "Exporters (gym eval export NAME)",
    "storages": "Storages (gym dataset download --storage NAME)",
    "task_sources": "Task sources (gym eval run TARGET)",
}


@command(
    "List what the plugins offer, or show one component.",
    "gym list environments calculator",
    argument("type", f"One of {', '.join(LIST_TYPES)}. Default: all components.", choices=LIST_TYPES),
    argument("name", "Show this one: its tools, task fields, options and origin."),
    *FILTERS,
    flags.SEARCH_DIR,
    flags.JSON,
    keys={"component_name": "name", **FILTER_KEYS},
)
def list_components(call: Call) -> int:
    catalog, type_, name = listed_catalog(call), call.keywords.get("type"), call.keywords.get("name")
    if type_ == "plugins":
        _show_plugins(call, catalog, name)
        return 0
    catalog.warn_of_broken_plugins()
    if name is not None:
        _show_details(call, catalog, type_, name)
        return 0
    visible, readiness = catalog.visible(), Readiness(catalog)
    entries = listing.listed(visible, type_, filters_of(call))
    if call.json:
        rows = listing.rows(entries, visible, type_)
        show_json([row | readiness_keys(readiness.lacks(entry)) for row, entry in zip(rows, entries, strict=True)])
    else:
        show("\n\n".join(_describe_groups(entries, readiness)) or "Nothing matches.")
    return 0


def _describe_groups(entries: Sequence[Entry], readiness: Readiness) -> Iterator[str]:
    """Yield a table for each kind of component."""
    counts = listing.folded(entries)
    for kind, heading in _HEADINGS.items():
        group = [one for one in counts if one.kind == kind]
        header: list[Any] = ["NAME", "DOMAIN", "RUNS HERE", "FROM", "DESCRIPTION"]
        table = [
            [
                name_cell(one.name, counts[one]),
                one.get("domain"),
                runs_here(readiness.lacks(one)),
                _origin(one),
                description_cell(one),
            ]
            for one in group
        ]
        used = [column for column in range(len(header)) if any(row[column] for row in table) or column == 4]
        if group:
            header, *table = ([row[column] for column in used] for row in (header, *table))
            yield f"{heading}\n{format_table(header, table)}"
    if any(counts.values()):
        yield "(+N) counts the flavors, NAME/FLAVOR. gym list TYPE NAME shows them, with the options and how to run it."


def listed_catalog(call: Call) -> Catalog:
    manifests = listing.ManifestCache()
    catalog = Catalog(search_roots(as_list(call.keywords.get("search_dir"))), read_installed=manifests.read)
    manifests.save()
    return catalog


def filters_of(call: Call) -> dict[str, str]:
    return {field: call.keywords[field] for field in listing.FILTERS if field in call.keywords}


def readiness_keys(lacks: Sequence[Lack] | None) -> dict[str, Any]:
    if lacks is None:
        return {"runs_here": None, "lacks": []}
    return {"runs_here": not any(one.blocks for one in lacks), "lacks": [one.what for one in lacks]}


def runs_here(lacks: Sequence[Lack] | None) -> str:
    if lacks is None:
        return "unknown"
    if blocking := [one.what for one in lacks if one.blocks]:
        return f"needs {' and '.join(blocking)}"
    return f"after {lacks[0].what}" if lacks else "yes"


def name_cell(name: str, flavors: int) -> str:
    return f"{name} (+{flavors})" if flavors else name


def _origin(entry: Entry) -> str | None:
    return None if entry.plugin.built_in else entry.plugin.origin


def description_cell(entry: Entry) -> str:
    aliases = f" (also {', '.join(entry.get('aliases'))})" if entry.get("aliases") else ""
    deprecated = "Deprecated. " if entry.get("lifecycle") == "deprecated" else ""
    return f"{deprecated}{entry.get('description', '')}{aliases}"


def _show_details(call: Call, catalog: Catalog, type_: str | None, name: str) -> None:
    from gym_core.authoring.describe import details

    try:
        kind = call.keywords.get("kind")
        if type_ == "agents" and not catalog.candidates("agents", name) and (own := catalog.config_entry(type_, name)):
            entry = own
        elif type_ and not kind:
            entry = catalog.find(name, *listing.TYPES[type_])
        else:
            entry = find_component(catalog, name, kind)
    except UsageError as error:
        raise GymError(str(error)) from None  # NeMo Gym exits with 1 here.
    with stdout_to_stderr():
        shown = details(catalog, entry)
    title = f"{shown['name']} ({', '.join(filter(None, (shown['type'], shown['domain'])))})"
    lines = [title, shown["description"] or "", "", _format_facts(shown["details"]), ""]
    call.report(shown, [*lines, *describe_usage(shown)])


def describe_usage(shown: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command that runs a component, or else why it cannot run here. `shown` is its `details`."""
    if "problem" in shown["details"] and not shown["fixes"]:
        yield f"It cannot run here. {shown['details']['problem']}"
    elif not shown["runs_here"]:
        yield from (f"It needs {what}. {fix}".rstrip() for what, fix in shown["fixes"].items())
    else:
        yield from ("Run it:", f"  {shown['usage_example']}")


def _format_facts(facts: dict[str, Any]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join(f"  {key:<{width}}" + str(text).replace("\n", "\n  " + " " * width) for key, text in facts.items())


def _show_plugins(call: Call, catalog: Catalog, name: str | None) -> None:
    rows = [row for row in listing.plugin_rows(catalog) if name in (None, row["name"], row["origin"])]
    if not rows and name:
        raise GymError(f"Unknown plugin '{name}'.{did_you_mean(name, (one.name for one in catalog.plugins))}")
    offers = [
        [*_without_flavors(row["components"]), *(f"{one} (shadowed)" for one in _without_flavors(row["shadowed"]))]
        for row in rows
    ]
    table = [
        (row["name"], row["version"], row["status"], row["origin"], ", ".join(names))
        for row, names in zip(rows, offers, strict=True)
    ]
    broken = [f"\n{row['name']} is broken: {row['problem']}" for row in rows if row["problem"]]
    call.report(rows, [format_table(("NAME", "VERSION", "STATUS", "FROM", "OFFERS"), table), *broken])


def _without_flavors(names: Sequence[str]) -> list[str]:
    return [name for name in names if "/" not in name or name.partition("/")[0] not in names]
