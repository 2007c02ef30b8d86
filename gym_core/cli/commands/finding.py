"""Finding components."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument

LIST_TYPES = (
    "environments",
    "benchmarks",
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
_FILTER_KEYS = {"catalog_kind": "kind"}

COMMANDS = {
    "list": Command(
        "gym_core.cli.catalog:list_components",
        "List what the plugins offer, or show one component.",
        "gym list environments calculator",
        (
            argument("type", f"One of {', '.join(LIST_TYPES)}. Default: all components.", choices=LIST_TYPES),
            argument("name", "Show this one: its tools, task fields, options and origin."),
            *flags.FILTERS,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        keys={"component_name": "name", **_FILTER_KEYS},
    ),
    "search": Command(
        "gym_core.cli.catalog:search_components",
        "Find components by name, description, domain or tag. Typos are forgiven.",
        "gym search benchmarks school math",
        (
            argument("query", "Some words. A type, as in gym list, may come first.", nargs="*"),
            *flags.FILTERS,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        keys=_FILTER_KEYS,
    ),
}
