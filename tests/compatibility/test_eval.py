"""`gym eval`, and `gym dev compare`."""

import json
import os
from pathlib import Path

import pytest
import yaml

from gym_core import StoredRun, evaluate
from tests.storages.fixtures import jsonl

SELECTED = "--benchmark sums --environment pairs --resources-server mcqa --search-dir root"
HEALTH = "--health-check-workers 2 --health-check-ignore agent_turn_hollow"
ZEROS = ("+count_failure_classes_as_zero=[judge_failed]", "+count_missing_rollouts_as_zero=true")
AGENT = "exact_match_simple_agent"
MOODY = """
    from pathlib import Path
    from gym_core import Environment, JudgeFailed

    class Moody(Environment):
        def verify(self, task, response):
            if task.answer == "4" and not Path("awake").exists():
                raise JudgeFailed("no verdict")
            return 1
    """


def rows_of(run):
    return sorted(StoredRun(run).rows(), key=lambda row: row["_gym"]["position"])


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def stored(model):
    """`stored("run", "2", "3")` is a run with a task for each of these answers. The model says 2."""

    def make(name, *answers, **settings):
        rows = [{"input": one if one == "refuse" else f"q{n}", "answer": one, "n": n} for n, one in enumerate(answers)]
        evaluate(environment="exact_match", input=rows, model_url=model.url, output=name, **settings)
        return f"{name}/rollouts.jsonl"

    return make


def test_eval_prepare(run):
    assert "5 tasks" in run("--benchmark sums --search-dir root +prepare_script_args={count:5}").stdout
    again = "--config benchmarks/sums/config.yaml --search-dir root +num_prepare_benchmark_processes=2"
    assert "5 tasks" in run(f"{again} +use_cached_prepared_benchmarks=true").stdout
    assert "3 tasks" in run(again).stdout


def test_eval_run(run, model, helper, write):
    served = f"--model-type vllm_model --model m --model-url {model.url} --model-api-key sk-123456"
    paired = "--config picky.yaml --agent-type simple_agent --allow-unsupported-pairing"
    run(f"{SELECTED} {served} {paired} --limit 1 --output all/r.jsonl --no-health-check --disable-aggregation")
    assert len({row["agent_ref"]["name"] for row in rows_of("all/r.jsonl")}) == 3
    assert not [*Path("all").glob("*metrics*"), *Path("all").glob("*quality*")]
    assert model.headers[-1]["Authorization"] == "Bearer sk-123456"

    sampled = "--temperature 0.5 --top-p 0.9 --max-output-tokens 7 +num_repeats_add_seed=true"
    repeated = f"--split train --num-repeats 2 --interleave-repeats --concurrency 1 {sampled} {HEALTH}"
    words = f"--environment pairs --search-dir root {served} {repeated} --output pairs/r.jsonl"
    model.requests.clear()
    run(words)
    run(f"{words} --resume")
    asked = [(one["messages"][0]["content"], one["seed"]) for one in model.requests]
    assert asked == [("1+1", 0), ("2+2", 0), ("1+1", 1), ("2+2", 1)]
    assert {(one["temperature"], one["top_p"], one["max_tokens"]) for one in model.requests} == {(0.5, 0.9, 7)}
    assert read("pairs/quality_summary.json")["run"]["ignored_checks"] == ["agent_turn_hollow"]

    write(
        {"raw.jsonl": jsonl(*({"sum": one, "answer": "2", "agent_ref": {"name": "old"}} for one in ("1+1", "refuse")))}
    )
    raw = "--input raw.jsonl --prompt-config root/plain.yaml +route_failures_to_sidecar=true"
    head = helper(environment="exact_match", model_url=model.url).head
    run(f"--no-serve --agent {AGENT} {raw} --output far/r.jsonl {head}")
    assert [
        (row["responses_create_params"]["input"][0]["content"], row["reward"]) for row in rows_of("far/r.jsonl")
    ] == [("Solve 1+1", 1)]
    both = f"--benchmark sums --environment pairs --search-dir root {served} {raw} --output routed/r.jsonl"
    assert run.json(f"{both} +agent_map={{old:sums_agent}} +require_complete=true", status=1)["scored"] == 1
    assert run.json(f"{both} +fan_out={{old:[sums_agent,pairs_agent]}}")["scored"] == 2
    for zero in ZEROS:
        assert "never scored as 0" in run(f"{both} {zero}", 2).stderr


@pytest.mark.full
def test_eval_run_target(run, cli, model, write):
    cli("dataset init set --parameterized")
    cli("dataset publish --harbor set --output tasks")
    write({"tasks/hello-broken/task.toml": "= no TOML", "tasks/other/task.toml": "= no TOML"})
    words = f"tasks --model-url {model.url} --sandbox bubblewrap --only-tasks hello* --exclude-tasks *moon"
    assert "hello-broken" in run(words, 1).stderr
    assert run.json(f"{words} --skip-unloadable")["scored"] == 1


def test_eval_aggregate(run, stored, write):
    for index in (0, 1):
        stored(f"shard-{index}", "2", "3", shard=f"{index}/2")
    write({"job.yaml": "input_glob: shard-*/rollouts.jsonl"})
    assert run.json(f"--config job.yaml --output all/r.jsonl {HEALTH}")["mean_reward"] == 0.5
    assert len(rows_of("all/r.jsonl")) == 2
    assert read("all/quality_summary.json")["run"]["ignored_checks"] == ["agent_turn_hollow"]
    apart = "--input-glob shard-0/*.jsonl,shard-1/*.jsonl --output apart/r.jsonl --no-health-check +merge_shards=false"
    run(apart)
    assert [one.name for one in Path("apart").glob("[!.]*")] == ["r_aggregate_metrics.json"]
    for zero in ZEROS:
        assert "never scored as 0" in run(f"{apart} {zero}", 2).stderr


def test_eval_profile(run, stored):
    rollouts = Path(stored("run", "2", "3", num_repeats=2))
    rollouts.write_text("".join(rollouts.read_text().splitlines(True)[1:]))
    Path("run/rollouts_materialized_inputs.jsonl").rename("inputs.jsonl")
    assert "partial" in run(f"--rollouts {rollouts} --inputs inputs.jsonl", 1).stderr
    assert run.json(f"--rollouts {rollouts} --inputs inputs.jsonl +allow_partial_rollouts=true")["missing"] == 1
    assert Path("run/rollouts_reward_profiling.jsonl").is_file()


def test_eval_health_check(run, stored):
    stored("run", "2", "refuse")
    words = "run --rollouts-file rollouts.jsonl --workers 2 --ignore-checks agent_turn_hollow"
    for share, fired in [("0.5", 1), ("None", 0)]:
        found = run.json(f"{words} --max-final-failure-fraction {share} --max-not-final-failure-fraction {share}")[
            "run"
        ]
        assert (found["ignored_checks"], found["issues"].get("run_excessive_failures", 0)) == (
            ["agent_turn_hollow"],
            fired,
        )
    assert run.json("--rollouts run/rollouts.jsonl")["run"]["verdicts"] == found["verdicts"]


def test_eval_reverify(run, cli, model, write):
    cli(f"eval run {SELECTED} --model-url {model.url} --limit 2 --output run")
    given = f"{SELECTED} --inputs run/rollouts_materialized_inputs.jsonl"
    again = f"{given} --rollouts run/rollouts.jsonl --output new/r.jsonl --model-type vllm_model"
    assert run.json(f"{again} --limit 2 --concurrency 1 --force --disable-aggregation")["regraded"] == 2
    assert not Path("new/r_aggregate_metrics.json").exists()
    assert "--overwrite" in run(again, 1).stderr
    assert run.json(f"{again} --overwrite")["regraded"] == 6
    Path("new/r.jsonl").write_text("".join(Path("new/r.jsonl").read_text().splitlines(True)[1:]))
    assert run.json(f"{again} --resume")["summary"]["scored"] == 6

    write({"gym.yaml": "environments: {moody: {target: 'moody:Moody'}}", "moody.py": MOODY})
    cli(f"eval run --environment moody -i root/environments/pairs/train.jsonl --model-url {model.url} -o moody_run", 1)
    Path("awake").touch()
    assert run.json("--rollouts moody_run/rollouts.jsonl --judge-failed-only --append")["regraded"] == 1
    assert len(rows_of("moody_run")) == 2

    cli(f"eval run --environment pairs --search-dir root --model-url {model.url} --output pairs")
    cli("eval export atif pairs --output atif")
    atif = "--input-format atif --atif-manifest atif/manifest.jsonl --inputs pairs/rollouts_materialized_inputs.jsonl"
    graded = run.json(f"{atif} --config environments/pairs/config.yaml --search-dir root --output graded/r.jsonl")
    assert graded["summary"]["mean_reward"] == 0.5


def test_eval_export(run, stored):
    run(f"--format atif --rollouts {stored('run', '2')} --output-dir out --session-id s1 --agent-version 1.10")
    trajectory = read("out/0-0.json")
    assert (trajectory["trajectory_id"], trajectory["agent"]["version"]) == ("s1:0:0", "1.10")


@pytest.mark.full
def test_mlflow_is_asked_for_the_named_run(gym, stored, serve):
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        pytest.skip("runs MLflow's client, so only where loopback is the whole network")
    server = serve(lambda body: (400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "far enough"}))

    class Tracking(server.RequestHandlerClass):
        def do_GET(self):
            self.answer(200, {"experiment": {"experiment_id": "1", "name": "trial", "lifecycle_stage": "active"}})

    server.RequestHandlerClass = Tracking
    keys = [f"+mlflow_tracking_uri={server.url}", "+mlflow_experiment_name=trial", "+mlflow_run_name=first"]
    assert "far enough" in gym("eval", "export", "mlflow", "--rollouts", stored("run", "2"), *keys, status=1).stderr
    assert [(one["experiment_id"], one["run_name"]) for one in server.requests] == [("1", "first")]


def test_eval_compare(run, stored):
    runs = f"--baseline {stored('old', '2', '3')} --candidates {stored('new', '2', '3')}"
    for name in ("old", "new"):
        Path(name, "rollouts_aggregate_metrics.json").rename(f"{name}.json")
    runs += " --baseline-agg-metrics old.json --candidates-agg-metrics new.json"
    run(f"{runs} --agent {AGENT} --output-dir out --report-format json")
    assert [one.name for one in Path("out").iterdir()] == ["compare_report.json"]
    report = Path("out/compare_report.json").read_text()
    assert json.loads(report)["comparisons"][0]["baseline_agent"] == AGENT
    assert run.json(f"{runs} --baseline-agent {AGENT} --candidate-agents {AGENT}")["comparisons"]
    for flag in ("--baseline-agent", "--candidate-agents"):
        assert "nobody" in run(f"{runs} {flag} nobody", 2).stderr


def test_dev_compare(run, stored, write):
    write({"logs/0/test-stdout.txt": "early\nlate\n"})
    runs = f"{stored('old', '2', '3')} {stored('new', '3', '3')}"
    shown = run(f"{runs} --key n --logs-root logs --tail 1 --json out.json").stdout
    assert "| late" in shown and "early" not in shown
    assert [one["status"] for one in read("out.json")["tasks"]] == ["flipped", "identical"]


def test_eval_status(run, stored):
    stored("run", "2", "refuse")
    (counts,) = run.json("run")["runs"][0]["agents"].values()
    assert (counts["expected"], counts["completed"], counts["remaining"]) == (2, 1, 1)


@pytest.fixture
def submit_file(write, monkeypatch):
    """With an sbatch that counts its calls, and an empty queue. The Slurm plugin's tests have a real one."""
    tree = {
        "compute": {
            "c": {"type": "slurm", "account": "a", "walltime": "1:00:00", "node_pools": {"p": {"partition": "p"}}}
        },
        "driver": {"container": "gym", "benchmarks": {"b": {"run": {"environment": "calculator", "model": "m"}}}},
        "job": {"output_path": str(Path("jobs").resolve())},
    }
    write({"submit.yaml": yaml.safe_dump(tree)})
    for name, text in {"sbatch": f"echo >>{Path('calls').resolve()}; echo 7", "squeue": ""}.items():
        write({f"bin/{name}": f"#!/bin/sh\n{text}\n"})
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")


def test_eval_submit(run, submit_file):
    assert "#SBATCH --account=other" in run("--config submit.yaml --dry-run ++compute.c.account=other").stdout
    assert "account: a" in run("--config submit.yaml --resolve-only").stdout and not Path("calls").exists()
    assert run.json("--config submit.yaml")["benchmarks"][0]["job_id"] == "7"


def test_eval_resubmit(run, cli, submit_file):
    cli("eval submit --config submit.yaml")
    assert run("7 b --recover --inspect", 1).stdout.startswith("PLANNED") and Path("calls").read_text() == "\n"
    run("7 b --recover")
    assert Path("calls").read_text() == "\n\n"
