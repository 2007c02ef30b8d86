"""What a component needs and this machine lacks. It is read from manifests, so no plugin's code is imported."""

import re
from dataclasses import dataclass

import importlib_metadata

from gym_core.registry.manifest import Entry

_OF_AN_EXTRA = re.compile(r"""([\w.-]+)[^;]*;\s*extra\s*==\s*["']([\w.-]+)["']""")


@dataclass(frozen=True)
class Lack:
    """Something that a component needs and does not have."""

    what: str
    fix: str
    """A sentence that says how to provide it."""


def missing_extra(entry: Entry) -> Lack | None:
    """Return the extra that an installed entry names, if one of its packages is not installed."""
    extra, package = entry.get("extra"), entry.plugin.origin
    if not (extra and entry.plugin.installed):
        return None
    for requirement in importlib_metadata.requires(package) or ():
        found = _OF_AN_EXTRA.fullmatch(requirement)
        if found and found[2] == extra and not any(importlib_metadata.distributions(name=found[1])):
            return Lack(f"the extra '{extra}'", f'Install it with: pip install "{package}[{extra}]"')
    return None
