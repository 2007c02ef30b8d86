"""Writing, checking and sharing plugins."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument, switch, value

_SUBJECT_KEYS = {"onboarding_name": "name", "catalog_kind": "kind", "entrypoint": "entrypoint"}
_TEST_KEYS = ("should_validate_data", "num_shards", "shard_index", "setup_only", "fail_on_total_and_test_mismatch")

COMMANDS = {
    "env init": Command(
        "gym_core.cli.env_init:run",
        "Make a new plugin: a small package that runs, and passes its tests, as it is.",
        "gym env init demo --kind multi-turn",
        (argument("name", "The name of the component, and of its folder."), *flags.INIT, flags.SEARCH_DIR),
        keys={"scaffold_name": "name", "scaffold_kind": "kind", "entrypoint": "entrypoint"},
    ),
    "env play": Command(
        "gym_core.cli.env_play:run",
        "Take the model's seat: call tools, answer, and see the verdict.",
        "gym env play calculator --task 3",
        (
            *flags.SUBJECT,
            value("--task", "N", "The task's index. Default: 0.", type=int),
            *flags.TASKS,
            *flags.SOURCE,
            *flags.SERVICES,
            flags.CONFIG,
            flags.SEARCH_DIR,
        ),
        settings=True,
        keys=_SUBJECT_KEYS | {"task": "task"},
    ),
    "env validate": Command(
        "gym_core.cli.env_validate:run",
        "Check a component's manifest, options and every row; or, given a run's flags, that run.",
        "gym env validate demo",
        (
            *flags.NAMED,
            value("--manifest", "PATH", "Check every component in this gym.yaml, or a manifest.yaml of NeMo Gym's."),
            switch("--strict", "Treat warnings as errors."),
            switch("--sync", "Rewrite the fields of a manifest.yaml of NeMo Gym's that mirror its config."),
            switch("--server-types", "Check each server block against the options of its component."),
            flags.repeated("--ignore-input-containing", "TEXT", "With that, pass over values that hold this text."),
            *flags.RUN,
            flags.JSON,
        ),
        settings=True,
        keys=_SUBJECT_KEYS
        | {"manifest_path": "manifest", "strict": "strict", "sync": "sync"}
        | {key: key for key in ("server_types", "ignore_input_containing")},
    ),
    "env test": Command(
        "gym_core.cli.env_test:run",
        "Run a component's contract checks, its verifier cases and its own tests.",
        "gym env test demo",
        (
            *flags.SUBJECT,
            switch("--all", "Test every component. With no name, those in the working directory are tested."),
            switch("--update-expected", "First write today's rewards into the verifier cases."),
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
        keys=_SUBJECT_KEYS
        | {key: key for key in (*_TEST_KEYS, "all", "update_expected", "delete_venvs_after_each_test")},
    ),
    "env audit": Command(
        "gym_core.cli.env_audit:run",
        "Look for reward hacks with no model: right answers must pass, and cheats must not.",
        "gym env audit math --limit 50",
        (
            *flags.SUBJECT,
            value("--limit", "N", "How many tasks to try, spread over all of them. Default: 30.", type=int),
            *flags.TASKS,
            *flags.SOURCE,
            *flags.SERVICES,
            flags.CONFIG,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
        keys=_SUBJECT_KEYS | {"limit": "limit"},
    ),
    "env schema": Command(
        "gym_core.cli.env_inspect:schema",
        "Print the JSON Schema of an environment's task fields.",
        "gym env schema math",
        (*flags.SUBJECT, flags.SEARCH_DIR, flags.JSON),
        keys=_SUBJECT_KEYS,
    ),
    "env packages": Command(
        "gym_core.cli.env_inspect:list_packages",
        "List the packages in a component's venv or that its plugin needs, or with no name all that are installed.",
        "gym env packages math --outdated",
        (
            *flags.SUBJECT,
            switch("--outdated", "Only those with a newer version."),
            flags.PLACEMENT,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        keys=_SUBJECT_KEYS | {"format": "format"},
    ),
    "env publish": Command(
        "gym_core.cli.env_publish:run",
        "Check a plugin, build its wheel, and print the command that uploads it.",
        "gym env publish demo",
        (*flags.SUBJECT, flags.SEARCH_DIR, flags.JSON),
        settings=True,
        keys=_SUBJECT_KEYS,
    ),
    "env resolve": Command(
        "gym_core.cli.env_resolve:run",
        "Print the merged settings, with secrets masked.",
        "gym env resolve --config run.yaml +limit=10",
        (*flags.RUN, flags.JSON),
        settings=True,
    ),
}
