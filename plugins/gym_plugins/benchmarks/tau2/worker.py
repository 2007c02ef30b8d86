"""Plays tau2's episodes with its own agent, user simulator and graders. This runs on tau2's Python."""

import ast
import contextlib
import gc
import importlib
import json
import operator
import random
import threading
from collections.abc import Callable
from typing import Any

import httpx
import litellm
from openai import OpenAI
from pydantic import ValidationError
from pydantic_core import from_json
from tau2 import config as defaults
from tau2.data_model.simulation import NLAssertionCheck, TerminationReason, TextRunConfig
from tau2.data_model.tasks import RewardType, Task
from tau2.domains.airline import tools as airline_tools
from tau2.domains.banking_knowledge import retrieval_mixins
from tau2.domains.retail import tools as retail_tools
from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation
from tau2.knowledge.pipeline import RetrievalTiming
from tau2.runner import build_orchestrator, get_tasks
from tau2.runner.build import _build_env_kwargs
from tau2.utils import llm_utils

_DOMAINS = {"airline": "airline", "retail": "retail", "telecom": "telecom", "banking": "banking_knowledge"}
_ROLES = {"policy": "policy", "user": "user", defaults.DEFAULT_LLM_NL_ASSERTIONS: "judge"}
"""The role for each model that tau2 asks for. The judge's name is a constant of tau2's."""
_NO_TIMEOUT = 10_000_000
_MOST_BITS = 100_000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}


class UserFailed(Exception):
    """The simulated user has broken down, so the episode does not measure the policy."""


class JudgeFailed(Exception):
    """The judge has not given a verdict on every assertion."""


class _AgentErred(Exception):
    """The policy has given a reply with which tau2 cannot go on."""


class Worker:
    in_threads = True

    def __init__(self, retrieval: str, sampling: dict[str, dict[str, Any]]) -> None:
        self._retrieval, self._sampling = retrieval, sampling
        self._episode = threading.local()
        llm_utils.completion = self._complete
        llm_utils.get_response_cost = lambda response: 0.0
        litellm.suppress_debug_info = True
        airline_tools.eval = retail_tools.eval = _arithmetic
        # A search's result ends with the time that it took. An episode could then not be resumed.
        format_result = retrieval_mixins._format_kb_search_result

        def format_without_time(pipeline: Any, result: Any) -> Any:
            result.timing = RetrievalTiming(postprocessing_ms=0.001)  # With 0, the line would lack a field.
            return format_result(pipeline, result)

        retrieval_mixins._format_kb_search_result = format_without_time
        importlib.import_module("rank_bm25")  # tau2 imports it in an episode, which is too late to refuse the run.
        gc.freeze()

    def tasks(self, domain: str, split: str) -> list[dict[str, Any]]:
        return [task.model_dump(mode="json", exclude_none=True) for task in get_tasks(_DOMAINS[domain], split)]

    def problem_of(self, task: dict[str, Any], has_judge: bool) -> str | None:
        """Return why a task cannot be played, if it cannot."""
        try:
            parsed = Task.model_validate(task)
        except ValidationError as error:
            first = error.errors()[0]
            return f"its task is not in tau2's format ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        if _judged_assertions(parsed) and not has_judge:
            return "its reward needs a judge, which this domain's own tasks do not. Run it with --benchmark tau2"
        return None

    def play(self, domain: str, task: dict[str, Any], trial: int, urls: dict[str, str], key: str) -> dict[str, Any]:
        """Play and grade one episode, and return the fields of its verdict."""
        # tau2's own client has ten connections in all. These are plain HTTP on loopback, and must pass no proxy.
        client: Any = httpx.Client(verify=False, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
        with client:
            self._episode.clients = {
                role: OpenAI(base_url=f"{url}/v1", api_key=key, http_client=client, max_retries=0)
                for role, url in urls.items()
            }
            self._episode.task = parsed = Task.model_validate(task)
            return self._play(_DOMAINS[domain], parsed, trial)

    def _play(self, domain: str, task: Task, trial: int) -> dict[str, Any]:
        retrieval = self._retrieval if domain == _DOMAINS["banking"] else None
        config = TextRunConfig(domain=domain, llm_agent="policy", llm_user="user", retrieval_config=retrieval)
        try:
            simulation = build_orchestrator(config, task, seed=_seed(trial)).run()
        except _AgentErred:  # `tau2 run` would sample the episode again, and in the end leave it out of the mean.
            return {"reward": 0.0, "details": {"termination_reason": TerminationReason.AGENT_ERROR.value}}
        _check_user(simulation, config)
        arguments = _build_env_kwargs(config, task)
        info = evaluate_simulation(simulation, task, EvaluationType.ALL, False, domain, env_kwargs=arguments)
        return {
            "reward": info.reward,
            "components": {kind.value.lower(): part for kind, part in (info.reward_breakdown or {}).items()},
            "details": {"termination_reason": simulation.termination_reason.value, "unmet": _unmet(info)},
        }

    def _complete(self, model: str, messages: Any, tools: Any, tool_choice: Any, num_retries: int, **own: Any) -> Any:
        """Send a call of tau2's to the episode's model in that role. No other address can be reached this way."""
        role = _ROLES[model]
        sampling = {name: one for name, one in (own | self._sampling.get(role, {})).items() if one is not None}
        response = litellm.completion(
            model=f"openai/{role}",
            client=(client := self._episode.clients[role]),
            api_base=str(client.base_url),
            api_key=client.api_key,
            messages=messages,
            tools=tools,
            tool_choice=tool_choice,
            extra_body=sampling,
            max_retries=0,
            timeout=_NO_TIMEOUT,
        )
        choice = response.choices[0]
        if role == "judge":
            choice.message.content = _verdicts(choice.message.content or "", _judged_assertions(self._episode.task))
        elif role == "user" and choice.finish_reason in ("length", "content_filter"):
            raise UserFailed(f"The simulated user's reply was cut short ({choice.finish_reason}).")
        elif not _is_usable(choice.message):
            if role == "policy":
                raise _AgentErred
            raise UserFailed("The simulated user's reply is empty, or has a call with broken arguments.")
        return response


def _seed(trial: int) -> int:
    """Return the seed that `tau2 run` gives to a trial."""
    generator = random.Random(defaults.DEFAULT_SEED)
    return [generator.randint(0, 1_000_000) for _ in range(trial + 1)][-1]


def _is_usable(reply: Any) -> bool:
    """Return True if a reply has text or calls, and the arguments of each call are a JSON object."""
    try:
        arguments = [from_json(call.function.arguments) for call in reply.tool_calls or ()]
    except ValueError:  # Unlike `json`, this also refuses what tau2 could not copy or send on, such as deep nesting.
        return False
    return bool(arguments or (reply.content or "").strip()) and all(isinstance(one, dict) for one in arguments)


def _judged_assertions(task: Task) -> list[str]:
    criteria = task.evaluation_criteria
    return list(criteria.nl_assertions or ()) if criteria and RewardType.NL_ASSERTION in criteria.reward_basis else []


def _verdicts(reply: str, assertions: list[str]) -> str:
    """Return the JSON in a judge's reply. tau2 would count each assertion that it leaves out as met."""
    for text in (reply, llm_utils.extract_json_from_llm_response(reply)):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            checks = [
                NLAssertionCheck(
                    nl_assertion=one["expectedOutcome"], met=one["metExpectation"], justification=one["reasoning"]
                )
                for one in json.loads(text)["results"]
            ]
            if len(checks) >= len(assertions):
                return str(text)
    raise JudgeFailed(f"The judge did not grade all {len(assertions)} assertions. It said: {reply[:200]!r}")


def _check_user(simulation: Any, config: TextRunConfig) -> None:
    """Raise if an episode ended at a limit of which the user's last turn alone had spent more than half."""
    turn = []
    for message in reversed(simulation.messages):
        if message.role == "assistant" or getattr(message, "requestor", None) == "assistant":
            break
        turn.append(message)
    steps = 2 * sum(message.role == "user" for message in turn)
    errors = sum(message.role == "tool" and message.error for message in turn)
    reason = simulation.termination_reason
    if reason == TerminationReason.MAX_STEPS and steps > config.max_steps / 2:
        raise UserFailed(f"The simulated user called its tools for {steps} steps without a word to the agent.")
    if reason == TerminationReason.TOO_MANY_ERRORS and errors > config.max_errors / 2:
        raise UserFailed(f"The simulated user made {errors} calls that failed, without a word to the agent.")


def _unmet(info: Any) -> list[str]:
    """Return the checks that have cost the reward, for a reader. A database that differs shows in the components."""
    checks = {
        RewardType.ACTION: [one.action.get_func_format() for one in info.action_checks or () if not one.action_match],
        RewardType.ENV_ASSERTION: [one.env_assertion.func_name for one in info.env_assertions or () if not one.met],
        RewardType.COMMUNICATE: [one.info for one in info.communicate_checks or () if not one.met],
        RewardType.NL_ASSERTION: [
            f"{one.nl_assertion} ({one.justification})" for one in info.nl_assertions or () if not one.met
        ],
    }
    return [f"{kind.value.lower()}: {check}" for kind in info.reward_basis or () for check in checks.get(kind, ())]


def _arithmetic(expression: str, *namespaces: object) -> Any:
    """Take the place of `eval` in the tool `calculate`, where `9**9**9**9` would stop every episode of the process."""
    return _value(ast.parse(expression.lstrip(), "<string>", "eval").body)


def _value(node: ast.AST) -> Any:
    """Return the value of arithmetic. Other text that the tool lets through gets the error that `eval` gives."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Tuple([]):
            return ()
        case ast.Call(function):
            raise TypeError(f"'{type(_value(function)).__name__}' object is not callable")
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right):
            first, second = _value(left), _value(right)
            if isinstance(first, int) and isinstance(second, int):
                is_power = isinstance(sign, ast.Pow) and abs(first) > 1
                if first.bit_length() * (max(second, 1) if is_power else 1) + second.bit_length() > _MOST_BITS:
                    raise OverflowError("int too large to convert to float")
            return _OPERATORS[type(sign)](first, second)
    raise ValueError("Invalid expression")
