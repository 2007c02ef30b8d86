"""`gym eval export`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.masking import keep_secret
from gym_core.operations.export import Export
from gym_core.registry.catalog import Catalog, open_catalog


def run(call: Call) -> int:
    given = call.keywords
    catalog = open_catalog(given)
    name, path = _exporter_and_run(given, catalog)
    with stdout_to_stderr():
        options: dict[str, Any] = {key: given[key] for key in ("session_id", "agent_version") if key in given}
        export = Export(catalog, name, options, given.get("overrides", ()))
        keep_secret(export.secrets)
        receipt = export.perform(path, given.get("output") or None, overwrite=given.get("overwrite", False))
    if call.json:
        show_json(receipt)
        return 0
    output = str(receipt["output"] or "").removeprefix(f"{Path.cwd()}{os.sep}")
    show(f"Wrote {output}" if output else f"Sent to {receipt['exporter']}")
    for fact, value in receipt["result"].items():
        text = ", ".join(f"{one} {key}" for key, one in value.items()) if isinstance(value, dict) else str(value)
        if text:
            show(f"  {fact.replace('_', ' ')}: {text}")
    return 0


def _exporter_and_run(given: Mapping[str, Any], catalog: Catalog) -> tuple[str, str]:
    """Either argument may be left out or given as a flag, so a word is told by what it names."""
    words = [str(given[key]) for key in ("exporter", "run") if given.get(key)]
    words.sort(key=lambda word: not catalog.candidates("exporters", word))
    name, path = given.get("format"), given.get("rollouts")
    if words and not name and (path or len(words) == 2 or not _is_run(words[0], catalog)):
        name = words.pop(0)
    if words and not path:
        path = words.pop()
    if words:
        raise UsageError(f"Unexpected argument '{words[0]}'. Name one exporter and one run.")
    name = str(name or "atif")
    if not path:
        catalog.find(name, "exporters")
        raise UsageError(f"Name the run, as in: gym eval export {name} results/calculator")
    return name, str(path)


def _is_run(word: str, catalog: Catalog) -> bool:
    return not catalog.candidates("exporters", word) and (os.path.lexists(word) or not word.isidentifier())
