"""The commands that make and inspect a component: `gym env init`, `play`, `schema`, `packages` and `resolve`."""

from __future__ import annotations

import contextlib
import json
import logging
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gym_core.authoring.lookup import pop_named_component, pop_one_component
from gym_core.cli import flags
from gym_core.cli.flags import argument, switch, value
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import format_table, show, show_json, stdout_to_stderr
from gym_core.errors import GymError, UsageError
from gym_core.masking import is_like_a_key, leaves, masked
from gym_core.registry.catalog import open_catalog, why_set_aside
from gym_core.registry.manifest import PROFILES, SELECTORS, WORKLOADS, Entry
from gym_core.roots import as_list

if TYPE_CHECKING:
    from gym_core.authoring.scaffold import ProjectSpec
    from gym_core.schema.rollout import Rollout

log = logging.getLogger(__name__)


@command(
    "Make a new plugin: a small package that runs, and passes its tests and its audit, as it is.",
    "gym env init demo --kind multi-turn",
    argument("name", "The name of the component, and of its folder."),
    value(
        "--kind",
        "KIND",
        "An environment with tools (the default), a single-turn, multi-turn or multiplayer one; or a benchmark, agent, "
        "model or reward.",
        choices=(
            *("tools", "single-turn", "multi-turn", "multiplayer", "environment"),
            *("benchmark", "agent", "model", "reward"),
        ),
    ),
    value("--environment", "NAME", "In place of NAME: make an environment."),
    value("--benchmark", "NAME", "In place of NAME: make a benchmark."),
    value(
        "--resources-server",
        "NAME",
        "In place of NAME: make resources_servers/NAME, a server in NeMo Gym's layout and no plugin.",
        dest="entrypoint",
    ),
    value("--template", "PATH|GIT_URL", "A cookiecutter template of your own. Its hooks are run."),
    switch("--ci", "Also write a GitHub Actions workflow that lints, tests and audits it."),
    switch("--interactive", "Ask for the template's values."),
    value("--profile", "PROFILE", f"One of {', '.join(PROFILES)}: adds an agent or a driver script.", choices=PROFILES),
    value("--reuse-verifier", "NAME", "Write no grader, and build on this environment's."),
    value("--reward-range", "N", "The lowest and the highest reward. Default: 0 1.", nargs=2, type=float),
    switch("--higher-is-better", "The highest reward is the best. The default."),
    switch("--lower-is-better", "The lowest reward is the best."),
    flags.SEARCH_DIR,
    keys={"scaffold_name": "name", "scaffold_kind": "kind", "entrypoint": "entrypoint"},
)
def env_init(call: Call) -> int:
    from gym_core.authoring.scaffold import scaffold

    naming_keys = [key for key in ("name", "environment", "benchmark", "entrypoint") if key in call.keywords]
    if len(naming_keys) != 1:
        raise UsageError("Give one name, as in: gym env init demo")
    if naming_keys == ["entrypoint"]:
        return _init_server(call.keywords)
    folder = scaffold(_project_spec(call.keywords, naming_keys[0]))
    _show_files(folder)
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
    steps = [step + flag for step in _next_steps(made[0])] if made else []
    show("\n  ".join(["\nNext:", *steps, f"pip install {place}"]))
    if call.keywords.get("ci"):
        show("\nOn GitHub, set the repository variable GYM_CORE to where pip gets gym-core, such as git+URL@TAG.")
    return 0


def _init_server(keywords: dict[str, Any]) -> int:
    from gym_core.authoring.scaffold import scaffold_server

    if others := [key for key in keywords if key not in ("entrypoint", "search_dir")]:
        raise UsageError(
            f"--{others[0].replace('_', '-')} is for plugins, and --resources-server makes a server in NeMo Gym's "
            "layout. Leave it out, or make a plugin: gym env init NAME"
        )
    folder = scaffold_server(keywords["entrypoint"], as_list(keywords.get("search_dir")))
    _show_files(folder)
    steps = [f"gym {words} --resources-server {folder.name}" for words in ("env test", "eval run")]
    show("\n  ".join(["\nNext:", *steps]))
    return 0


def _show_files(folder: Path) -> None:
    files = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    show("\n".join([f"Created {folder}/", *(f"  {file}" for file in files)]))


def _next_steps(entry: Entry) -> list[str]:
    name = entry.name
    if entry.kind in SELECTORS:
        run = f"gym eval run {SELECTORS[entry.kind]} {name}"
        return [f"gym env play {name}", run, f"gym env test {name}", f"gym env audit {name}"]
    flag = {"agents": "--agent", "rewards": "--reward"}.get(entry.kind, "--model-type")
    return [f"gym eval run --environment calculator --limit 4 {flag} {name}", f"gym env test {name}"]


def _project_spec(keywords: dict[str, Any], named_by: str) -> ProjectSpec:
    from gym_core.authoring.scaffold import ProjectSpec

    kind = keywords.get("kind") or ("benchmark" if named_by == "benchmark" else "tools")
    kind = "tools" if kind == "environment" else kind
    has_grader = kind not in ("agent", "model", "reward")
    fits_flag = kind == "benchmark" if named_by == "benchmark" else has_grader and kind != "benchmark"
    if named_by != "name" and not fits_flag:
        raise UsageError(f"--kind {kind} does not go with that flag. Give the name on its own: gym env init NAME")
    if keywords.get("lower_is_better") and keywords.get("higher_is_better"):
        raise UsageError("Give --higher-is-better or --lower-is-better, not both.")
    reward_keys = [key for key in ("reward_range", "higher_is_better", "lower_is_better") if key in keywords]
    grader_keys = [key for key in ("profile", "reuse_verifier") if key in keywords] + reward_keys
    if kind == "multiplayer" and "reuse_verifier" in keywords:
        raise UsageError("--kind multiplayer writes a game with a grader of its own. Leave out --reuse-verifier.")
    if grader_keys and not has_grader:
        raise UsageError(f"--{grader_keys[0].replace('_', '-')} is for environments and benchmarks.")
    if kind == "benchmark" and reward_keys and "reuse_verifier" not in keywords and "template" not in keywords:
        raise UsageError("A benchmark gets its rewards from an environment. Name that one with --reuse-verifier.")
    if "template" in keywords and "reuse_verifier" in keywords:
        raise UsageError("--reuse-verifier works with the built-in templates, not with --template.")
    if "template" in keywords and keywords.get("ci"):
        raise UsageError("--ci works with the built-in templates, not with --template.")
    return ProjectSpec(
        name=keywords[named_by],
        kind=kind,
        template=keywords.get("template"),
        profile=keywords.get("profile", PROFILES[0]),
        reuse_verifier=keywords.get("reuse_verifier"),
        reward_range=keywords.get("reward_range"),
        higher_is_better=False if keywords.get("lower_is_better") else keywords.get("higher_is_better"),
        ci=keywords.get("ci", False),
        interactive=keywords.get("interactive", False),
        search_dir=as_list(keywords.get("search_dir")),
    )


@command(
    "Take the model's seat: call tools, answer, and see the verdict.",
    "gym env play calculator --task 3",
    *flags.COMPONENT,
    value("--task", "N", "The task's index. Default: 0.", type=int),
    *flags.TASKS,
    *flags.SOURCE,
    *flags.SERVICES,
    flags.REWARD,
    flags.CONFIG,
    flags.SEARCH_DIR,
    settings=True,
    keys=flags.COMPONENT_KEYS | {"task": "task"},
)
def env_play(call: Call) -> int:
    import asyncio

    from gym_core.authoring.harness import Harness
    from gym_core.authoring.human_model import HumanModel, Quit

    keywords = dict(call.keywords)
    task = keywords.pop("task", 0)
    entry = pop_one_component(open_catalog(keywords), keywords, "env play")
    if entry.kind not in WORKLOADS:
        raise UsageError(f"Only environments and benchmarks can be played, and this is {entry.label}.")
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` editing and history)
    harness, person = Harness(entry, keywords | {"max_tool_seconds": None}), HumanModel(show)
    line = harness.line(task)
    person.follow_turns(harness)
    try:
        rollout = asyncio.run(harness.session(lambda play: play(line, person)))
    except Quit:
        show("\nLeft before the end, so there is no verdict.")
        return 0
    person.show_rest(rollout)
    show(_describe_ending(rollout, list(harness.workload.group_rewards)))
    return int(rollout.failure is not None)


def _describe_ending(rollout: Rollout, group_rewards: list[str]) -> str:
    if failure := rollout.failure:
        return f"\nFailure in the {failure.stage}, so no reward:\n{failure.traceback or failure.message}".rstrip()
    assert rollout.verdict
    lines = [""]
    for player, verdict in (rollout.verdict.players or {"": rollout.verdict}).items():
        whose = f" of {player}{' (you)' if player in rollout.policy_players else ''}" if player else ""
        facts = {**verdict.components, **verdict.details}
        facts |= {name: f"{verdict.parts[name]:g} (weight {weight:g})" for name, weight in verdict.weights.items()}
        if verdict.step_rewards:
            facts["by turn"] = ", ".join(f"{one:g}" for one in verdict.step_rewards)
        lines += [f"Reward{whose}: {verdict.reward:g}", *(f"  {name}: {value}" for name, value in facts.items())]
    if rollout.stop_reason != "completed":
        lines.append(f"  ended by: {rollout.stop_reason}")
    if group_rewards:
        lines.append(f"Group rewards need several rollouts, so these are left out: {', '.join(group_rewards)}")
    fields = {name: value for name, value in rollout.task if name != "input"}
    return "\n".join([*lines, f"Task: {json.dumps(fields, ensure_ascii=False)[:1000]}"])


@command(
    "Print the JSON Schema of an environment's task fields.",
    "gym env schema math",
    *flags.COMPONENT,
    flags.SEARCH_DIR,
    flags.JSON,
    keys=flags.COMPONENT_KEYS,
)
def env_schema(call: Call) -> int:
    from gym_core.authoring.describe import task_schema

    catalog = open_catalog(call.keywords)
    entry = pop_one_component(catalog, dict(call.keywords), "env schema")
    if entry.kind not in WORKLOADS:
        raise UsageError(f"Only environments and benchmarks have tasks, and this is {entry.label}.")
    with stdout_to_stderr():
        fields = task_schema(entry, call.keywords)
    if fields is None:
        raise GymError(f"'{entry.name}' declares no task fields. Give its class a pydantic model called TaskData.")
    show(json.dumps(fields, indent=None if call.json else 2))
    return 0


@command(
    "List the packages in a component's venv or that its plugin needs, or with no name all that are installed.",
    "gym env packages math --outdated",
    *flags.COMPONENT,
    switch("--outdated", "Only those with a newer version."),
    flags.PLACEMENT,
    flags.SEARCH_DIR,
    flags.JSON,
    keys=flags.COMPONENT_KEYS | {"format": "format"},
)
def env_packages(call: Call) -> int:
    from gym_core.authoring.describe import latest_versions, packages, packages_of, venv_of

    form = "json" if call.json else call.keywords.get("format", "columns")
    if form not in ("columns", "json", "freeze"):
        raise UsageError("'format' should be one of columns, json, freeze.")
    entry = pop_named_component(open_catalog(call.keywords), dict(call.keywords))
    with stdout_to_stderr():
        python = venv_of(entry, call.keywords) if entry else None
    versions = packages_of(python) if python else packages(None if entry and entry.get("config") else entry)
    rows = [{"name": name, "version": version} for name, version in versions.items()]
    if call.keywords.get("outdated"):
        latest = latest_versions(python)
        rows = [{**row, "latest_version": latest[name]} for row in rows if (name := str(row["name"])) in latest]
    if form == "json":
        show_json(rows)
    elif form == "freeze":
        show("\n".join(f"{row['name']}=={row['version']}" for row in rows if row["version"]))
    elif rows:
        cells = [[cell or "missing" for cell in row.values()] for row in rows]
        show(format_table([key.upper() for key in rows[0]], cells))
    else:
        show("No package has a newer version.")
    return 0


@command(
    "Print the merged settings, with secrets masked.",
    "gym env resolve --config run.yaml +limit=10",
    *flags.RUN,
    flags.JSON,
    settings=True,
)
def env_resolve(call: Call) -> int:
    import yaml

    from gym_core.config.compose import gather, key_problems

    composed, _ = gather(call.keywords)
    for _, problem in key_problems(composed):
        log.warning("%s", problem)
    options = [value for key, value in composed.values.items() if key.endswith("_options")]
    values = masked(composed.values, [one for _, one in leaves(options) if is_like_a_key(one)], guess=True)
    if call.json:
        show_json(values)
    else:
        show(yaml.safe_dump(values, sort_keys=False, allow_unicode=True).rstrip())
    return 0
