"""Any environment as an agent loop of verl 0.9."""

import asyncio
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from gym_core import Collector, GymError, Model, Rollout, text_of, training_sequences
from gym_trainers.rollouts import cause_of, for_training, penalize, reward_of
from gym_trainers.verl_policy import ServerPolicy, codec

__all__ = ["GymAgentLoop", "write_tasks"]

_VERSION = 1
_OWNER = "verl's config"


def write_tasks(path: str | Path, **settings: Any) -> None:
    """Write the tasks that the settings of `evaluate` select as a JSONL file for verl's `data.train_files`."""
    settings = for_training(settings, _OWNER)
    with Collector(**settings, model=Model()) as collector:
        rows = collector.tasks()
    lines = []
    for index, row in enumerate(rows):
        messages = [item for item in row["responses_create_params"]["input"] if "role" in item]
        record = {
            "prompt": [{"role": one["role"], "content": text_of(one["content"])} for one in messages],
            "data_source": "gym",
            "reward_model": {"ground_truth": ""},
            "extra_info": {"index": index},
            # As text, because Arrow would give every row the fields of all the others.
            "gym_task": json.dumps({"version": _VERSION, "row": row, "split": settings.get("split")}),
        }
        lines.append(json.dumps(record) + "\n")
    Path(path).write_text("".join(lines), encoding="utf-8")


class GymAgentLoop(AgentLoopBase):  # type: ignore[misc]
    """Plays one rollout, for which verl makes an instance. `settings` are those of `evaluate`."""

    def __init__(self, *arguments: Any, settings: Mapping[str, Any], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if not self.config.trainer.get("use_v1"):
            raise GymError("Set trainer.use_v1=true. verl's older trainer cannot leave a failed rollout out.")
        self._groups = _shared_groups(_as_json(for_training(settings, _OWNER)))

    async def run(self, sampling_params: dict[str, Any], **columns: Any) -> list[AgentLoopOutput]:
        """Return an output for each of the rollout's sequences, and so none if it is masked. Raises if it has failed.

        Either way, verl computes the group's baseline without it. A failure that recurred is the exception: it is
        trained on, with its group's worst reward.
        """
        task = json.loads(columns.get("gym_task") or "{}")
        if task.get("version") != _VERSION:
            raise GymError("Write verl's data files with write_tasks of this version of gym_trainers.verl.")
        limits = self.rollout_config
        policy = ServerPolicy(
            self.server_manager,
            codec(self.tokenizer, limits.prompt_length + limits.response_length, limits.max_model_len),
            sampling_params,
            json.loads(_as_json(self.apply_chat_template_kwargs)),
            limits.response_length,
        )
        rollout = await self._groups.play(columns["uid"], task["row"], policy)
        reward = reward_of(rollout, self._groups.collector)
        spent = rollout.timing
        return [
            AgentLoopOutput(
                prompt_ids=one.token_ids[: one.prompt_length],
                response_ids=one.token_ids[one.prompt_length :],
                response_mask=one.loss_mask[one.prompt_length :],
                response_logprobs=one.log_probs[one.prompt_length :],
                reward_score=reward,
                num_turns=2 * rollout.steps,  # verl counts both sides.
                metrics=AgentLoopMetrics(
                    generate_sequences=spent.model, tool_calls=spent.tools, compute_score=spent.grader
                ),
                extra_fields={
                    "reward_extra_info": dict.fromkeys(self._reward_names(task), reward),
                    **policy.weight_versions,
                },
            )
            for one in training_sequences(rollout)
        ]

    def _reward_names(self, task: Mapping[str, Any]) -> list[str]:
        """Return the keys under which the reward is reported: `score`, and the one that DAPO's filter reads.

        Only training tasks get the second. Where validation finds an `acc`, verl counts each failure as 0.
        """
        dapo = self.config.get("algorithm", {}).get("filter_groups") or {}
        is_filtered = dapo.get("enable") and task.get("split") in (None, "train")
        return ["score", dapo["metric"]] if is_filtered and dapo["metric"] != "reward" else ["score"]


class _Groups:
    """Plays the rollouts of verl's groups. verl starts those of one `uid` together, in one process."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._open: dict[str, list[asyncio.Task[list[Rollout]]]] = {}

    async def play(self, uid: str, row: Mapping[str, Any], policy: Model) -> Rollout:
        """Return a rollout that has a training reward or is masked, and raise for any other."""
        group = self._open.setdefault(uid, [])
        group.append(own := asyncio.create_task(self.collector.play_async([row], model=policy)))
        try:
            (rollout,) = await own
        finally:
            if all(one.done() for one in group):
                self._open.pop(uid, None)
        if rollout.training_reward is not None:
            return rollout
        await asyncio.wait(group)
        rewards = [one.result()[0].training_reward for one in group if not (one.cancelled() or one.exception())]
        penalize(rollout, rewards, self.collector)
        if rollout.failure and rollout.training_reward is None:
            raise RuntimeError(f"A rollout of task {rollout.task_index} failed with {cause_of(rollout)}")
        if all(reward is None for reward in rewards):  # DAPO's filter raises on a finished group with no output.
            raise RuntimeError(f"A rollout of task {rollout.task_index} is masked, and its group has no reward.")
        return rollout


@functools.cache
def _shared_groups(settings: str) -> _Groups:
    """Return the one `_Groups` of this process, since verl gives a loop no place to keep or close anything."""
    return _Groups(Collector(**json.loads(settings), model=Model()).__enter__())


def _as_json(node: Any) -> str:
    """Serialize a config, which may be OmegaConf's."""
    return json.dumps(node, default=lambda one: dict(one) if isinstance(one, Mapping) else list(one))
