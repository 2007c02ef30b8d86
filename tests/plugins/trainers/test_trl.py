"""Real steps of TRL's own GRPOTrainer."""

import json
import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from gym_core import Environment, GymError, Verdict, current_episode, evaluate, read_rows
from gym_core.testing import ScriptedModel
from gym_trainers.trl import grpo_arguments

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/grpo"
ROWS = [{"input": "ab"}, {"input": "ba ab ab ab"}]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")]


class Watched(GRPOTrainer):
    """Keeps each batch as it reaches the loss, with the trainer's own logprobs."""

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        tokens = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        with torch.no_grad():
            own = self._get_per_token_logps_and_entropies(self.model, tokens, mask, batch["completion_ids"].size(1))[0]
        trained = (batch["completion_mask"] * batch["tool_mask"]).bool()
        self.batches = [*getattr(self, "batches", ()), batch | {"own": own, "trained": trained}]
        return batch


@pytest.fixture
def train(toy, tmp_path):
    """`train(config={...}, **settings)` trains the toy model, for two steps unless the config says otherwise."""

    def run(template=toy.TEMPLATE, config=(), more=(), **settings):
        given = {"max_steps": 2, "per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 30}
        given |= {"learning_rate": 3e-3, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
        arguments = GRPOConfig("out", use_cpu=True, bf16=False, **given | dict(config))
        with grpo_arguments(**{"environment": toy.Peeking, "input": ROWS, "max_steps": 4} | settings) as gym:
            trainer = Watched(toy.save(tmp_path / "toy", template), args=arguments, **gym | dict(more))
            trainer.train()
        return trainer

    return run


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def gap(batch):
    return float((batch["own"] - batch["sampling_per_token_logps"])[batch["trained"]].abs().max())


def share_moved(before, after):
    old, new = (AutoModelForCausalLM.from_pretrained(one, dtype="float32").state_dict() for one in (before, after))
    assert all(one.isfinite().all() for one in new.values())
    return sum(not torch.equal(old[name], new[name]) for name in old) / len(old)


def test_two_steps_on_tool_rollouts_score_the_sampled_tokens_and_move_the_weights(train, toy):
    row = {"responses_create_params": {"input": "ab", "temperature": 0.1}}  # The trainer's temperature wins.
    trainer = train(config={"temperature": 1.3}, input=[row, ROWS[1]])
    call, result = trainer.processing_class.convert_tokens_to_ids([toy.CALL, "<start>"])
    assert len(trainer.batches) == 2
    for batch in trainer.batches:  # The second was sampled from the weights that the first had moved.
        assert gap(batch) < 1e-3
        given = batch["completion_ids"][batch["completion_mask"].bool() & ~batch["trained"]]
        assert call in batch["completion_ids"][batch["trained"]] and result in given and call not in given
    trainer.save_model()
    assert share_moved("toy", "out") == 1
    assert trainer.model.generation_config.eos_token_id


def test_failed_and_masked_rollouts_stay_out_of_the_baseline_and_the_loss(train):
    class Scripted(Environment):
        def setup(self, task):
            assert current_episode().rollout_index != 1, "broken before the model has acted"

        def verify(self, task, response):
            index = current_episode().rollout_index
            assert task.sound, "broken"
            return [5, None, 7, Verdict(90, masked=True)][index]

    rows = [{"input": "a", "sound": True}, {"input": "b", "sound": False}]
    trainer = train(environment=Scripted, input=rows, config={"scale_rewards": "none", "shuffle_dataset": False})
    batch = trainer.batches[0]
    assert batch["advantages"].tolist() == [-1, 0, 1, 0, 0, 0, 0, 0]
    assert batch["trained"].any(dim=1).tolist() == [True, False, True] + [False] * 5
    assert [logged(trainer, name)[0] for name in ("reward", "gym/failed", "gym/masked")] == [6, 5 / 8, 1 / 8]
    assert all(one.isfinite().all() for one in trainer.model.parameters())


def test_a_rollout_that_breaks_the_grader_gets_the_worst_reward_of_all_processes(train, monkeypatch):
    class Fragile(Environment):
        def verify(self, task, response):
            return [5, None, 7, 6][current_episode().rollout_index] + 0

    monkeypatch.setattr("gym_trainers.trl.gather_object", lambda own: [*own, ("task 0", 2)])
    batch = train(environment=Fragile, config={"scale_rewards": "none", "shuffle_dataset": False}).batches[0]
    assert batch["advantages"].tolist() == [0, -3, 2, 1, -0.75, -0.75, 1.25, 0.25]
    assert batch["trained"].any(dim=1).all()


def test_a_reward_of_which_less_is_better_is_negated(train, write):
    manifest = "environments: {costly: {target: 'costly:Costly', description: A, reward: {higher_is_better: false}}}"
    code = "from gym_core import Environment\nclass Costly(Environment):\n  def verify(self, task, response): return 1"
    write({"gym.yaml": manifest, "costly.py": code})
    assert logged(train(environment="costly", config={"max_steps": 1}), "reward") == [-1]


def test_a_split_rollout_trains_on_one_exact_segment(train, toy):
    trainer = train(toy.FORGETFUL, {"max_steps": 1, "num_generations": 8}, input=ROWS[:1])
    assert gap(trainer.batches[0]) < 1e-3 and logged(trainer, "gym/split")[0] > 0.5
    assert len(set(trainer.batches[0]["prompt_mask"].sum(dim=1).tolist())) > 1


def test_the_trainers_seed_decides_the_samples(train):
    first, again, other = (train(config={"seed": seed, "max_steps": 1}).batches[0] for seed in (1, 1, 2))
    assert first["completion_ids"].tolist() == again["completion_ids"].tolist() != other["completion_ids"].tolist()
    assert len(set(map(tuple, first["completion_ids"].tolist()))) > 4


def test_training_stops_when_nothing_but_failures_come(train):
    class Broken(Environment):
        def setup(self, task):
            raise OSError("no disk")

        def verify(self, task, response):
            return 1

    with pytest.raises(GymError, match=r"50 rollouts in a row .* OSError at the stage 'setup': no disk"):
        train(environment=Broken, config={"max_steps": 9})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "other"}, "Leave out 'model'"),
        ({"temperature": 0.5}, "Leave out 'temperature'"),
        ({"model_options": {"dtype": "float16"}}, "and not 'dtype'"),
        ({"model_options": {"max_batch_size": 0}}, "max_batch_size"),
        ({"config": {"min_p": 0.1}}, "has no min_p"),
        ({"more": {"reward_funcs": [lambda **_: [0]] * 2}}, "the reward are the environment's"),
        ({"more": {"reward_funcs": lambda **_: [0]}}, "the reward are the environment's"),
        ({"template": None}, "no chat template"),
    ],
)
def test_what_would_be_ignored_is_refused(train, given, message):
    with pytest.raises(GymError, match=message):
        train(**given)


def test_trl_sends_no_telemetry(train, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)  # TRL keeps quiet there.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.utils._telemetry._start_telemetry_thread", lambda: sent.append(True))
    train(config={"max_steps": 1})
    assert not sent


def test_the_training_split_is_the_default():
    class Splits(Environment):
        def tasks(self, split):
            return [{"input": f"{split} {number}"} for number in range(3 if split == "train" else 2)]

        def verify(self, task, response):
            return 1

    with grpo_arguments(environment=Splits) as default, grpo_arguments(environment=Splits, split="test") as other:
        assert (len(default["train_dataset"]), len(other["train_dataset"])) == (3, 2)


def test_the_code_in_the_docs_trains(toy, tmp_path):
    code = re.search(r"```py\n(.*?)```", (ROOT / "docs/trl.md").read_text(), re.S)[1]
    code = code.replace("ibm-granite/granite-4.0-350m", toy.save(tmp_path / "toy")).replace("steps=100", "steps=1")
    exec(code, {})
    assert Path("trained/model.safetensors").is_file()


def test_the_examples_tasks_are_held_out_and_no_constant_reply_solves_them():
    runpy.run_path(str(EXAMPLE / "make_tasks.py"), run_name="__main__")
    seen, unseen = ([row["answer"] for row in read_rows(Path(name))] for name in ("train.jsonl", "held_out.jsonl"))
    assert not {value for one in seen for value in one.values()} & {value for one in unseen for value in one.values()}
    assert max(Counter(map(json.dumps, unseen)).values()) == 1
    constant = ScriptedModel(json.dumps(unseen[0]))
    assert evaluate(environment="structured_outputs", input="held_out.jsonl", model=constant).mean_reward == 1 / 200


def test_two_steps_of_the_example_move_the_weights(monkeypatch):
    runpy.run_path(str(EXAMPLE / "make_tasks.py"), run_name="__main__")
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps=2", "--batch-size=4"])
    trainer = runpy.run_path(str(EXAMPLE / "train.py"))["trainer"]
    assert len(logged(trainer, "reward")) == 2
    assert share_moved("HuggingFaceTB/SmolLM2-135M-Instruct", "trained") > 0.99
