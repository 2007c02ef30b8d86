"""`gym env init`."""

import shlex
from typing import Any

from gym_core.authoring.scaffold import Order, scaffold
from gym_core.cli.parser import Call
from gym_core.cli.terminal import show
from gym_core.errors import UsageError
from gym_core.registry.catalog import open_catalog, why_set_aside
from gym_core.registry.manifest import PROFILES, SELECTORS, Entry
from gym_core.roots import as_list

_NAMING = {"name": None, "environment": "tools", "benchmark": "benchmark", "entrypoint": "tools"}


def run(call: Call) -> int:
    order = _order(call.keywords)
    folder = scaffold(order)
    files = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    show("\n".join([f"Created {folder}/", *(f"  {file}" for file in files)]))
    catalog = open_catalog(call.keywords)
    entries = [*catalog.entries, *catalog.set_aside]
    made = [one for one in entries if one.plugin.folder and one.plugin.folder.is_relative_to(folder.resolve())]
    for entry in made:
        if entry in catalog.set_aside:
            show(f"Note: {why_set_aside(entry)}")
            continue
        for other in catalog.candidates(entry.kind, entry.name):
            if other is not entry:
                show(f"Note: {other.plugin.origin} also has {entry.label}. In this folder, yours is used.")
    place = shlex.quote(f"./{folder}")
    flag = f" --search-dir {place}" if made and made[0] in catalog.set_aside else ""
    steps = [*(step + flag for step in (_steps(made[0]) if made else ())), f"pip install {place}"]
    show("\n".join(["\nNext:", *(f"  {step}" for step in steps)]))
    return 0


def _steps(entry: Entry) -> list[str]:
    if entry.kind in SELECTORS:
        tried = [f"gym env play {entry.name}", f"gym eval run {SELECTORS[entry.kind]} {entry.name}"]
    else:
        flag = "--agent" if entry.kind == "agents" else "--model-type"
        tried = [f"gym eval run --environment calculator --limit 4 {flag} {entry.name}"]
    checks = ("test", "audit") if entry.kind in SELECTORS else ("test",)
    return [*tried, *(f"gym env {check} {entry.name}" for check in checks)]


def _order(keywords: dict[str, Any]) -> Order:
    forms = [form for form in _NAMING if form in keywords]
    if len(forms) != 1:
        raise UsageError("Give one name, as in: gym env init demo")
    kind = keywords.get("kind") or _NAMING[forms[0]] or "tools"
    kind = "tools" if kind == "environment" else kind
    is_environment = kind not in ("benchmark", "agent", "model")
    if forms[0] != "name" and kind != _NAMING[forms[0]] and not (is_environment and forms[0] != "benchmark"):
        raise UsageError(f"--kind {kind} does not go with that flag. Give the name on its own: gym env init NAME")
    if keywords.get("lower_is_better") and keywords.get("higher_is_better"):
        raise UsageError("Give --higher-is-better or --lower-is-better, not both.")
    graded = ("profile", "reuse_verifier", "reward_range", "higher_is_better", "lower_is_better")
    if flag := next((key for key in graded if key in keywords and kind in ("agent", "model")), None):
        raise UsageError(f"--{flag.replace('_', '-')} is for environments and benchmarks.")
    if kind == "benchmark" and not keywords.keys() & {"reuse_verifier", "template"} and keywords.keys() & graded[2:]:
        raise UsageError("A benchmark gets its rewards from an environment. Name that one with --reuse-verifier.")
    if "template" in keywords and "reuse_verifier" in keywords:
        raise UsageError("--reuse-verifier works with the built-in templates, not with --template.")
    name = keywords[forms[0]]
    return Order(
        name=name.removeprefix("resources_servers/") if forms[0] == "entrypoint" else name,
        kind=kind,
        section="resources_servers" if forms[0] == "entrypoint" else "environments",
        template=keywords.get("template"),
        profile=keywords.get("profile", PROFILES[0]),
        reuse_verifier=keywords.get("reuse_verifier"),
        reward_range=keywords.get("reward_range"),
        higher_is_better=False if keywords.get("lower_is_better") else keywords.get("higher_is_better"),
        interactive=keywords.get("interactive", False),
        search_dir=as_list(keywords.get("search_dir")),
    )
