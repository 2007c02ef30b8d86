"""The statistics of stored runs."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument, switch, value

COMMANDS = {
    "eval compare": Command(
        "gym_core.cli.eval_compare:run",
        "Tell whether candidates are better or worse than a baseline, and on which tasks.",
        "gym eval compare results/base results/step-500 results/step-1000 --fail-on-regression",
        (
            argument("runs", "The baseline and then the candidates: folders or rollouts files.", nargs="*"),
            switch(
                "--fail-on-regression",
                "Exit with 1 if a candidate is significantly worse, or a verdict is inconclusive.",
            ),
            switch("--lower-is-better", "Take a lower reward as the better one."),
            value("-o --output-dir", "DIR", "Where the reports go. Default: beside the first candidate."),
            value("--report-format", "FORMAT", "md, json or both, the default.", choices=("md", "json", "both")),
            value("-a --agent", "NAME", "Compare only this agent or environment."),
            value("--baseline-agent", "NAME", "The same, for the baseline alone."),
            value("--candidate-agents", "A,B", "The same, for each candidate."),
            value("--baseline", "RUN", "In place of the first argument."),
            value("--candidates", "RUN,RUN", "In place of the other arguments."),
            value("--baseline-agg-metrics", "PATH", "The baseline's aggregate metrics, if not beside it."),
            value("--candidates-agg-metrics", "PATH,PATH", "The same for each candidate."),
            flags.JSON,
        ),
        keys={
            "baseline_rollouts_jsonl_fpath": "baseline",
            "candidate_rollouts_jsonl_fpaths": "candidates",
            "baseline_aggregate_metrics_fpath": "baseline_agg_metrics",
            "candidate_aggregate_metrics_fpaths": "candidates_agg_metrics",
            "agent_name": "agent",
            "baseline_agent_name": "baseline_agent",
            "candidate_agent_names": "candidate_agents",
            "output_dirpath": "output_dir",
        },
    ),
    "eval profile": Command(
        "gym_core.cli.eval_profile:run",
        "Show which tasks of a run carry a learning signal, and write them as a training file.",
        "gym eval profile results/gsm8k --min-pass-rate 0.2 --max-pass-rate 0.8 --output train.jsonl",
        (
            *flags.STORED_RUN,
            value("-o --output", "PATH", "Write a training file: the tasks in the band, or else all with a signal."),
            value(
                "--min-pass-rate",
                "RATE",
                "The lowest pass rate of a task in it: its mean reward, mirrored where lower is better.",
                type=float,
            ),
            value("--max-pass-rate", "RATE", "The highest.", type=float),
            switch("--allow-partial-rollouts", "Accept a run in which some rollouts were never tried."),
            value("--output-dir", "DIR", "Where the profile's files go. Default: beside the rollouts."),
            flags.INPUTS,
            flags.JSON,
        ),
        keys={"rollouts_jsonl_fpath": "rollouts", "materialized_inputs_jsonl_fpath": "inputs"},
    ),
    "eval aggregate": Command(
        "gym_core.cli.eval_aggregate:run",
        "Join shards into one run with its metrics, and report duplicates and gaps.",
        "gym eval aggregate results/shard-* --output results/all",
        (
            argument("shards", "Runs' folders or rollouts files, folders of runs, or globs.", nargs="*"),
            value("-o --output", "PATH", "The joint run. Without it, a single run gets its metrics in place."),
            switch("--as-repeats", "Keep a task's rollouts from several shards, as further repeats."),
            value("-i --input-glob", "GLOB,GLOB", "In place of SHARDS."),
            *flags.HEALTH,
            flags.CONFIG,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        keys={
            "output_jsonl_fpath": "output",
            "config_paths": "config",
            "merge_shards": "merge_shards",
            "per_task_metrics": "per_task_metrics",
            "count_failure_classes_as_zero": "count_failure_classes_as_zero",
            "count_missing_rollouts_as_zero": "count_missing_rollouts_as_zero",
        },
    ),
    "dev compare": Command(
        "gym_core.cli.dev_compare:run",
        "List the tasks on which two runs differ, with what the loser's verifier said.",
        "gym dev compare before/rollouts.jsonl after/rollouts.jsonl --key task_name",
        (
            argument("runs", "The old run and the new: folders or rollouts files.", nargs="*"),
            value("--key", "FIELD", "The field that holds a task's id. Default: detected."),
            value("--logs-root", "DIR", "The folder under which the verifiers' logs lie."),
            value("--tail", "N", "The lines of a verifier's output to show. Default: 20.", type=int),
            value(
                "--json",
                "PATH",
                "Write a summary there. With no PATH, print it.",
                dest="summary_file",
                nargs="?",
                const="",
            ),
        ),
    ),
}
