"""`lm_eval` against the real package, and beside its own runner."""

import gzip
import json
import signal
import subprocess
from pathlib import Path

import pytest

import gym_core
from gym_core import GymError, Model, Response
from gym_core.testing import ScriptedModel

pytestmark = pytest.mark.hosting

VENV = Path(__file__).parents[3] / "build/lm-eval"
SUMS = """
    task: sums
    dataset_path: json
    dataset_kwargs: {data_files: {test: test.jsonl, train: train.jsonl}}
    test_split: test
    training_split: train
    num_fewshot: 2
    doc_to_text: "{{q}}="
    doc_to_target: "{{a}}"
    generation_kwargs: {until: [";"], temperature: 0.5, max_gen_toks: 9, top_k: 3}
    metric_list: [{metric: bleu}, {metric: exact_match}]
"""


@pytest.fixture(autouse=True)
def offline(write, monkeypatch, tmp_path):
    """Give lm-eval an empty cache, a task of the user's, and a sentence splitter that knows no abbreviations."""
    assert VENV.is_dir(), "run `make test-hosting`, which builds the venv"
    for name, value in {"HF_HOME": tmp_path / "hf", "HF_HUB_OFFLINE": 1, "NLTK_DATA": tmp_path / "nltk"}.items():
        monkeypatch.setenv(name, str(value))
    punkt = ("abbrev_types.txt", "collocations.tab", "ortho_context.tab", "sent_starters.txt")
    write({f"nltk/tokenizers/punkt_tab/english/{name}": "" for name in punkt} | {"sums.yaml": SUMS})
    for split, numbers in {"test": (1, 2), "train": (3, 4, 5)}.items():
        write({f"{split}.jsonl": "\n".join(json.dumps({"q": f"{n}+{n}", "a": str(2 * n)}) for n in numbers)})


def play(task, model, options=None, **settings):
    settings = {"output": "run", "environment_options": options or {}} | settings
    rollouts = gym_core.stream(environment=f"lm_eval/{task}", search_dir=[VENV], model=model, **settings)
    return sorted(rollouts, key=lambda one: one.task_index)


def rows(path):
    return list(map(json.loads, (gzip.open if path.suffix == ".gz" else open)(path, "rb")))


def gsm8k(data):
    solutions = rows(data / "gsm8k/example_model_solutions.jsonl.gz")[:100]
    replies = {one["question"]: one["175b_verification"]["solution"] for one in solutions}
    replies |= {one["question"]: one["ground_truth"].replace("A:", "####") for one in solutions[::5]}
    return {"test": data / "gsm8k/test.jsonl.gz", "train": data / "gsm8k/train_first1000.jsonl.gz"}, replies


def ifeval(data):
    prompts = rows(data / "ifeval/input_data.jsonl")
    responses = rows(next(data.glob("ifeval/input_response_data_*")))
    kept = [  # lm-eval's own runner grades the others differently from run to run.
        (prompt, response["response"])
        for prompt, response in zip(prompts, responses, strict=True)
        if not any(word in str(prompt["instruction_id_list"]) for word in ("letter_frequency", "language", "english"))
    ]
    Path("ifeval.jsonl").write_text("\n".join(json.dumps(prompt) for prompt, _ in kept))
    return {"train": "ifeval.jsonl"}, {prompt["prompt"]: response for prompt, response in kept}


def math500(data):
    problems = rows(data / "math500/test.jsonl.gz")[:30]
    forms = ["So \\boxed{%s}.", "Final Answer: The final answer is $%s$. I hope it is correct.", "No idea: %.0s7"]
    replies = {one["problem"]: forms[number % 3] % one["answer"] for number, one in enumerate(problems)}
    return {"test": data / "math500/test.jsonl.gz"}, replies


def bbh(data):
    """The shared data has 3 of the group's 27 tasks, so each of the others gets a part of one of those."""
    outputs = []
    for file in sorted(data.glob("bbh/code-davinci-002-cot/*255000.json*")):
        examples = json.loads((data / f"bbh/bbh/{file.name.partition('_few')[0]}.json").read_text())["examples"]
        recorded = json.load((gzip.open if file.suffix == ".gz" else open)(file, "rb"))["outputs"]
        outputs += [(one, other["prediction"]) for one, other in zip(examples[:40], recorded, strict=False)]
    names = sorted(VENV.glob("lib/*/site-packages/lm_eval/tasks/bbh/cot_fewshot/[a-z]*.yaml"))
    for number, name in enumerate(names):
        part = outputs[number * 4 :][: 2 + number % 3]
        Path(f"{name.stem}.json").write_text(json.dumps({"examples": [one for one, _ in part]}))
    return {"test": "{name}.json"}, {one["input"]: reply for one, reply in outputs}


@pytest.mark.parametrize(
    ("task", "source", "limit", "reward"),
    [
        ("gsm8k", gsm8k, 100, "exact_match,flexible-extract"),
        ("ifeval", ifeval, 150, "prompt_level_strict_acc,none"),
        ("minerva_math500", math500, 30, "math_verify,none"),
        ("bbh_cot_fewshot", bbh, 999, "exact_match,get-answer"),
    ],
)
def test_requests_and_scores_are_those_of_lm_evals_own_runner(task, source, limit, reward, shared, serve, gym):
    files, replies = source(shared / "data")
    files, field = {split: str(file) for split, file in files.items()}, "examples" if source is bbh else ""

    def answer(body):
        text = replies[max((one for one in replies if one in body["messages"][-1]["content"]), key=len)]
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        reason = "length" if len(text) % 7 == 0 else "stop"
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}]}

    ours, theirs = serve(answer), serve(answer)
    script = Path(__file__).with_name("own_runner.py")
    subprocess.run(
        [VENV / "bin/python", script, theirs.url, task, str(limit), json.dumps(files), field, "own"], check=True
    )
    own = json.loads(Path("own").read_text())
    gym(
        *("eval", "run", "--search-dir", VENV, "--environment", f"lm_eval/{task}", "--model-url", ours.url),
        *("--limit", limit, "--output", "run", "+model_options.extra_body.seed=1234"),
        *(f"+environment_options.data.{split}='{file}'" for split, file in files.items()),
        *([f"+environment_options.args.dataset_kwargs.field={field}"] if field else []),
    )

    def sent(server):
        return sorted(json.dumps({"stop": []} | body, sort_keys=True) for body in server.requests)

    assert sent(ours) == sent(theirs)
    rollouts = list(gym_core.read_rollouts("run"))
    scores = {one.task.id: one.verdict.components | one.verdict.details.get("corpus_inputs", {}) for one in rollouts}
    assert scores == own["scores"]
    assert all(one.reward == scores[one.task.id][reward] for one in rollouts)
    mean = sum(one.reward for one in rollouts) / len(rollouts)
    print(task, len(rollouts), mean)
    assert 0 < mean < 1
    assert mean == pytest.approx(own["totals"][reward])


def test_a_users_file_runs_and_a_corpus_metric_has_no_mean():
    model = ScriptedModel("2; and more")
    first, second = play("sums.yaml", model)
    assert (first.reward, second.reward, first.verdict.components) == (1, 0, {"exact_match,none": 1})
    assert first.verdict.details == {"corpus_inputs": {"bleu,none": ["2", "2"]}}
    assert [one["role"] for one in first.request.input] == ["user", "assistant"] * 2 + ["user"]
    assert (first.request.temperature, first.request.max_output_tokens) == (0.5, 9)
    assert json.loads(first.request.metadata["extra_body"]) == {"top_k": 3, "stop": [";"]}
    assert [file for file in Path("run").rglob("*metrics*.json") if "bleu" in file.read_text()] == []


def test_the_runs_settings_and_options_win():
    options = {"args": {"num_fewshot": 1, "generation_kwargs": {"until": []}}}
    options |= {"system_instruction": "Add.", "fewshot_as_multiturn": False}
    first, _ = play("sums.yaml", ScriptedModel("2;"), options, temperature=1, max_output_tokens=99)
    assert (first.request.temperature, first.request.max_output_tokens, first.reward) == (1, 99, 0)
    assert [(one["role"], one["content"].count("=")) for one in first.request.input] == [("system", 0), ("user", 2)]


def test_the_training_split_has_other_documents_and_none_is_its_own_example():
    rollouts = play("sums.yaml", ScriptedModel("8"), split="train")
    assert [(one.task.target, one.reward) for one in rollouts] == [("6", 0), ("8", 1), ("10", 0)]
    assert {len({item["content"] for item in one.request.input}) for one in rollouts} == {5}


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("hellaswag", {}, "hellaswag is a multiple_choice task"),
        ("mmlu", {}, "mmlu_abstract_algebra is a multiple_choice task"),
        ("humaneval", {}, "outside any sandbox.*--benchmark human_eval"),
        ("gsm8k_cot_self_consistency", {}, "--num-repeats 64"),
        ("math_word_problems", {}, "Select each, as in --environment lm_eval/"),
        ("gsm8", {}, "no task 'gsm8'. Did you mean gsm8k"),
        ("gsm8k", {}, r"cannot load gsm8k.*data\.SPLIT=FILE"),
        ("gsm8k", {"data": {"test": "test.jsonl"}}, r"Add \+environment_options.data.train=FILE"),
        ("none.yaml", {}, "none.yaml cannot be read"),
        ("sums.yaml", {"args": {"num_fewshots": 1}}, "Did you mean num_fewshot"),
        ("sums.yaml", {"metric": "bleu"}, "out of: metric=exact_match filter=none"),
        ("sums.yaml", {"args": {"metric_list": [{"metric": "bleu"}]}}, r"\(bleu\) over the whole corpus"),
        ("evaluating.yaml", {}, r"line 2 of .*grading\.py calls eval"),
    ],
)
def test_what_cannot_run_is_refused(task, options, message, write):
    write({"evaluating.yaml": "include: sums.yaml\nprocess_results: !function grading.grade"})
    write({"grading.py": "def grade(doc, results):\n    return {'exact_match': eval(results[0]) == int(doc['a'])}"})
    with pytest.raises(GymError, match=message):
        play(task, ScriptedModel("2"), options)


@pytest.mark.parametrize(("reply", "reward"), [("", 0), ({"cut_off": "It is ab"}, 0), ("two", None), ("2", 1)])
def test_a_grader_that_raises_on_an_empty_or_cut_off_reply_gives_zero(reply, reward, write):
    write({"fragile.yaml": "include: sums.yaml\nprocess_results: !function grading.grade"})
    write({"grading.py": "def grade(doc, results):\n    return {'exact_match': int(results[0]) == int(doc['a'])}"})
    (rollout,) = play("fragile.yaml", ScriptedModel(reply), limit=1)
    assert (rollout.reward, bool(rollout.failure)) == (reward, reward is None)


def test_search_finds_generative_tasks_only(gym):
    assert "lm_eval/gsm8k_cot" in gym("search", "--search-dir", VENV, "lm_eval", "gsm8k").stdout
    assert "lm_eval/hellaswag" not in gym("search", "--search-dir", VENV, "hellaswag", status=None).stdout


def test_a_grader_gets_no_key_and_one_that_dies_is_a_failure_that_resumes(write, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdefghijklmn")
    grading = f"""
        import os

        def grade(doc, results):
            if results == ["die"] and os.path.exists("broken"):
                os.kill(os.getpid(), {int(signal.SIGKILL)})
            return {{"exact_match": 0.5, "has_key": "OPENAI_API_KEY" in os.environ}}
    """
    write(
        {"dying.yaml": "include: sums.yaml\nprocess_results: !function dying.grade", "dying.py": grading, "broken": ""}
    )

    class Counting(Model):
        calls = 0

        async def respond(self, request):
            self.calls += 1
            return Response.of("die")

    model = Counting()
    (failed,) = play("dying.yaml", model, limit=1)
    Path("broken").unlink()
    resumed = play("dying.yaml", model, limit=1, resume=True)[-1]
    assert (failed.reward, failed.failure.type, resumed.reward, model.calls) == (None, "ServerFailed", 0.5, 1)
    assert resumed.verdict.components["has_key,none"] == 0
