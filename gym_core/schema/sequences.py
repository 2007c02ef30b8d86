"""Turning a rollout into what a trainer takes: the exact tokens that were sampled, and which to learn from."""

import math
from dataclasses import dataclass, field

from gym_core.errors import GymError
from gym_core.schema.items import TOKEN_FIELDS, calls_in, check_tokens, from_model
from gym_core.schema.rollout import POLICY, UNANSWERED, Rollout


@dataclass(frozen=True, kw_only=True)
class TrainingTurn:
    """One model call of a training sequence. Its sampled tokens are `token_ids[start:end]`."""

    index: int
    """The turn's place among those of its rollout or player, from 0, as in `Group.turn_advantages`."""
    start: int
    end: int
    reward: float
    """What `add_reward` credited to it. The last turn also has all other rewards, so the turns sum to the total."""


@dataclass(kw_only=True)
class TrainingSequence:
    """Consecutive model calls, each of whose prompts extends all the tokens before it. The lists are of one length."""

    token_ids: list[int] = field(default_factory=list)
    loss_mask: list[int] = field(default_factory=list)
    """1 where the model sampled the token, and 0 where it was given it."""
    log_probs: list[float] = field(default_factory=list)
    """0.0 where the mask is 0."""
    prompt_length: int
    """The number of tokens in the first call's prompt."""
    reward: float
    """The reward of the whole rollout, or of this sequence's player."""
    turns: list[TrainingTurn] = field(default_factory=list)
    player: str | None = None
    """The player whose conversation this is, in an episode that has several."""
    split_cause: str | None = None
    """Where this sequence's first prompt differs from the previous sequence. None for a rollout's first."""


def training_sequences(rollout: Rollout) -> list[TrainingSequence]:
    """Return one sequence, or several if the history was rewritten. A rollout with no `training_reward` gives none.

    Each player that the policy played has sequences of its own. Raises `GymError` unless every answer of the policy's
    has sound token ids.
    """
    return [sequence for one in rollout.by_player().values() for sequence in _sequences_of(one)]


def _sequences_of(rollout: Rollout) -> list[TrainingSequence]:
    if (reward := rollout.training_reward) is None:
        return []
    if rollout.player and any(call.role != POLICY for call in rollout.calls):
        return []
    _check(rollout)
    calls = list(calls_in(rollout.response.output))
    rewards = [*(rollout.verdict.step_rewards if rollout.verdict else ()), *[0.0] * len(calls)][: len(calls)]
    rewards[-1:] = [reward - math.fsum(rewards[:-1])]
    sequences: list[TrainingSequence] = []
    for index, (call, cause) in enumerate(calls):
        prompt, generation, log_probs = (call[name] for name in TOKEN_FIELDS)
        if cause or not sequences:
            sequences.append(
                TrainingSequence(prompt_length=len(prompt), reward=reward, player=rollout.player, split_cause=cause)
            )
        sequence = sequences[-1]
        given = prompt[len(sequence.token_ids) :]
        sequence.token_ids += given + generation
        sequence.loss_mask += [0] * len(given) + [1] * len(generation)
        sequence.log_probs += [0.0] * len(given) + log_probs
        end = len(sequence.token_ids)
        sequence.turns.append(TrainingTurn(index=index, start=len(prompt), end=end, reward=rewards[index]))
    return sequences


def _check(rollout: Rollout) -> None:
    output, place = rollout.response.output, f"Rollout {rollout.rollout_index} of task {rollout.task_index}"
    held = [item for item in output if any(item.get(name) is not None for name in TOKEN_FIELDS)]
    if rollout.calls:
        answers = sum(call.role == POLICY and call.ended not in UNANSWERED for call in rollout.calls)
    else:  # The row does not record its calls, but any output of the model took at least one.
        answers = int(any(map(from_model, output)))
    if len(held) < answers:
        raise GymError(
            f"{place} has token ids for {f'only {len(held)}' if held else 'none'} of its model calls. "
            "Collect it with the model type local, or vllm_model/vllm_model_for_training."
        )
    try:
        for item in held:
            check_tokens(*(item.get(name) for name in TOKEN_FIELDS))
    except ValueError as error:
        raise GymError(f"{place}: {error}") from None
