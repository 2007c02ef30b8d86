"""Getting a registered environment's class by its name, to build on it in Python."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import create_model

from gym_core.contracts.environment import Environment
from gym_core.plan.loading import load_class
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import WORKLOADS
from gym_core.roots import StrPath


def environment_class(name: str, *, search_dir: StrPath | Sequence[StrPath] = ()) -> type[Environment]:
    """Return the class that plays and grades an environment or a benchmark, for instance to subclass it.

    The options that its manifest sets are the defaults of the class's `Config`. Task files and prompts belong to the
    manifest, and do not come with the class.
    """
    catalog = open_catalog({"search_dir": search_dir})
    entries = catalog.lineage(catalog.find(name, *WORKLOADS))
    options: dict[str, Any] = {}
    for entry in reversed(entries):
        options |= entry.get("options")
    found = load_class(entries[-1], Environment)
    return _with_defaults(found, options) if options else found


def _with_defaults(base: type[Environment], options: Mapping[str, Any]) -> type[Environment]:
    fields: dict[str, Any] = {}
    for key, field in base.Config.model_fields.items():
        if (name := field.alias or key) in options:
            changed = copy.copy(field)
            changed.default, changed.default_factory, changed.validate_default = options[name], None, True
            fields[key] = (field.annotation, changed)
    config = create_model("Config", __base__=base.Config, **fields)
    return type(
        base.__name__, (base,), {"Config": config, "__doc__": base.__doc__, "__qualname__": f"<locals>.{base.__name__}"}
    )
