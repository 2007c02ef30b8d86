"""The component that a `gym env` command is about."""

from typing import Any

from gym_core.authoring.subjects import find_subject, local_subjects
from gym_core.errors import UsageError
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import Entry


def named_subject(catalog: Catalog, keywords: dict[str, Any]) -> Entry | None:
    """Take the keywords that name a component out of `keywords`, and find it."""
    name, kind, entrypoint = (keywords.pop(key, None) for key in ("name", "kind", "entrypoint"))
    if name is not None and entrypoint is not None:
        raise UsageError("Give a NAME or --resources-server, not both.")
    if entrypoint is not None:
        return find_subject(catalog, str(entrypoint).removeprefix("resources_servers/"), "resources-server")
    return None if name is None else find_subject(catalog, str(name).rstrip("/"), kind)


def one_subject(catalog: Catalog, keywords: dict[str, Any], command: str) -> Entry:
    """The named component, or else the only one in the working directory."""
    if entry := named_subject(catalog, keywords):
        return entry
    local = local_subjects(catalog)
    if len(local) != 1:
        raise UsageError(f"Name a component, as in: gym {command} {local[0].name if local else 'NAME'}")
    return local[0]
