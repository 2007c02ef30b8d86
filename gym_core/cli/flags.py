"""The flags that commands share. A flag's key is the setting or keyword that it stands for."""

from dataclasses import dataclass
from typing import Any

from gym_core.registry.entry import PLACEMENTS, PROFILES


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    options: dict[str, Any]
    """For `argparse.add_argument`."""

    @property
    def key(self) -> str:
        return str(self.options.get("dest") or self.names[-1].lstrip("-").replace("-", "_"))

    @property
    def is_positional(self) -> bool:
        return not self.names[0].startswith("-")


def value(names: str, metavar: str, help: str, **options: Any) -> Flag:
    return Flag(tuple(names.split()), {"metavar": metavar, "help": help, **options})


def repeated(names: str, metavar: str, help: str) -> Flag:
    return value(names, metavar, f"{help} Repeatable.", action="append")


def switch(names: str, help: str, **options: Any) -> Flag:
    return Flag(tuple(names.split()), {"action": "store_true", "help": help, **options})


def argument(name: str, help: str, nargs: str = "?", **options: Any) -> Flag:
    # With argparse's SUPPRESS as the default, an absent argument would be checked against its choices.
    return Flag((name,), {"metavar": name.upper(), "help": help, "nargs": nargs, "default": None, **options})


VERBOSE = switch("-v --verbose", "Show debug messages and tracebacks.")
JSON = switch("--json", "Print the result as one line of JSON.")
CONFIG = repeated("--config", "PATH", "A YAML file of settings.")
SEARCH_DIR = repeated("--search-dir", "DIR", "A folder to search first for plugins and files.")
BENCHMARK = repeated("--benchmark", "NAME", "A benchmark.")
SELECTORS = (
    repeated("--environment", "NAME", "An environment."),
    BENCHMARK,
    repeated("--resources-server", "NAME", "An environment, by the name of NeMo Gym's resources server."),
)
MODEL = (
    value("-m --model", "MODEL", "A model's name, Hub id or checkpoint folder. Default: the one that is served."),
    repeated("--model-url", "URL", "A model server's base URL. Without one, a model runs in this process."),
    value("--model-api-key", "KEY", "The server's key. Default: OPENAI_API_KEY."),
    value("--model-type", "NAME", "Default: chat with a URL, local without."),
)
SANDBOX = value("--sandbox", "NAME", "Where a model's code runs. Default: bubblewrap, or what a target's tasks need.")
SERVICES = (
    value("--judge-model", "MODEL", "The judge, for an environment that needs one."),
    repeated("--judge-url", "URL", "The judge's server."),
    value("--judge-api-key", "KEY", "The key of the judge's server."),
    SANDBOX,
)
SOURCE = (
    value("--source", "PATH|URL", "A copy of the benchmark's source file, in place of its download."),
    switch("--allow-unpinned", "Accept a source whose checksum is not the pinned one."),
)
COLUMNS = repeated("--columns", "FIELD=COLUMN", "Take a field from another column, as in input=question,answer=gold.")
ONLY = (
    repeated("--only-tasks", "GLOBS", "Only the tasks whose id matches one of these, separated by commas."),
    repeated("--exclude-tasks", "GLOBS", "None whose id matches one of these."),
)
SKIP_UNLOADABLE = switch("--skip-unloadable", "Go on without those of a target's tasks that cannot be run.")
TASKS = (
    value("-i --input", "PATH", "A task file (JSON Lines, a JSON array, CSV, TSV or Parquet), or hf://ORG/NAME."),
    value("--split", "SPLIT", "Which of the environment's tasks, such as train, validation or benchmark."),
    value("--prompt-config", "PATH", "A YAML file with the templates 'user' and 'system'."),
    COLUMNS,
    *ONLY,
)
AGENT = (
    value("-a --agent", "NAME", "The agent, or one of a config's agent instances. Default: simple."),
    value("--agent-type", "NAME", "The agent, in place of those that a config names."),
    switch("--allow-unsupported-pairing", "Run with an agent or model type that the environment does not allow."),
)
PLACEMENT = (
    value("--placement", "WHERE", f"Where environments run: {', '.join(PLACEMENTS)}.", choices=PLACEMENTS),
    value("--environment-url", "URL", "The server of the environment, ours or a resources server of NeMo Gym's."),
)
RUN = (
    *SELECTORS,
    *MODEL,
    *SERVICES,
    *AGENT,
    *PLACEMENT,
    switch("--no-serve", "Collect from running servers, ours or NeMo Gym's, found through the head server."),
    *TASKS,
    value("-o --output", "PATH", "The rollouts file. Default: results/NAME/rollouts.jsonl."),
    value("--limit", "N", "The most tasks to run, before repeats.", type=int),
    value("--num-repeats", "N", "Rollouts per task.", type=int),
    value("--probe-repeats", "N", "Stop repeating a task whose first N rollouts get the same reward.", type=int),
    switch("--interleave-repeats", "Run every task once before any runs twice."),
    value("--temperature", "T", "The sampling temperature.", type=float),
    value("--top-p", "P", "The nucleus of sampling.", type=float),
    value("--max-output-tokens", "N", "The most tokens in one model call.", type=int),
    value("--max-steps", "N", "The most model calls in one episode. Default: 50.", type=int),
    value("--concurrency", "N", "Episodes in flight. Default: 256.", type=int),
    switch("--resume", "Keep the stored rollouts, and run those that are missing or failed."),
    switch("--disable-aggregation", "Write no aggregate metrics file."),
    *SOURCE,
    CONFIG,
    SEARCH_DIR,
)

_KINDS = ("environment", "benchmark", "agent", "model", "sandbox", "executor", "exporter", "storage", "task-source")
FILTERS = (
    value("--kind", "KIND", f"Only one of {', '.join(_KINDS)}.", choices=_KINDS),
    value("--domain", "DOMAIN", "Only this domain, such as math or coding."),
    value("--modality", "MODALITY", "Only this modality, such as text."),
    value("--licensing", "LICENSE", "Only this licence, such as MIT."),
    value("--status", "STATUS", "Only experimental, or no-manifest.", choices=("experimental", "no-manifest")),
    value("--lifecycle", "STAGE", "Only active, or deprecated.", choices=("active", "deprecated")),
)
SUBJECT = (
    argument("name", "An environment, benchmark, agent or model type."),
    value("--kind", "KIND", f"Settles a name that several kinds have: {', '.join(_KINDS)}.", choices=_KINDS),
    value("--resources-server", "NAME", "In place of NAME: one of NeMo Gym's resources servers.", dest="entrypoint"),
)
_TEMPLATES = ("tools", "single-turn", "multi-turn", *_KINDS[:4])
INIT = (
    value(
        "--kind",
        "KIND",
        "An environment with tools (the default), a single-turn or a multi-turn one; or a benchmark, agent or model.",
        choices=_TEMPLATES,
    ),
    value("--environment", "NAME", "In place of NAME: make an environment."),
    value("--benchmark", "NAME", "In place of NAME: make a benchmark."),
    value(
        "--resources-server",
        "NAME",
        "In place of NAME: make an environment, listed as a resources server.",
        dest="entrypoint",
    ),
    value("--template", "PATH|GIT_URL", "A cookiecutter template of your own. Its hooks are run."),
    switch("--interactive", "Ask for the template's values."),
    value("--profile", "PROFILE", f"One of {', '.join(PROFILES)}: adds an agent or a driver script.", choices=PROFILES),
    value("--reuse-verifier", "NAME", "Write no grader, and build on this environment's."),
    value("--reward-range", "N", "The lowest and the highest reward. Default: 0 1.", nargs=2, type=float),
    switch("--higher-is-better", "The highest reward is the best. The default."),
    switch("--lower-is-better", "The lowest reward is the best."),
)
