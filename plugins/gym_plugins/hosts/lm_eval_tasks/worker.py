"""Builds the prompts of lm-eval's tasks and grades replies, on lm-eval's own Python. It calls no model."""

import ast
import copy
import difflib
import hashlib
import inspect
import itertools
import json
import math
import numbers
import random
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy
from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean, nanmean
from lm_eval.config.task import TaskConfig
from lm_eval.defaults import DEFAULT_MAX_GEN_TOKS, DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.tasks import TaskManager
from lm_eval.tasks._factory import TaskFactory
from lm_eval.tasks._index import Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

_PREFERRED = ("flexible-extract", "math_verify")
"""The filter and the metric that do not punish a right answer for a format that the prompt never asks for."""
_MOST_STOPS = 4
"""OpenAI's limit, to which lm-eval keeps for every chat server."""
_FORMATS = {".json": "json", ".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}
_RUNS_CODE = ("eval", "exec", "os.system", "os.popen", "Popen", "check_output")
_EVALUATES_TEXT = ("sympify", "parse_expr")
_OUR_BENCHMARKS = "For code that is graded in a sandbox, use --benchmark human_eval or mbpp, or --environment code."


class _Factory(TaskFactory):  # type: ignore[misc]
    """Builds tasks with the user's changes, and refuses one before its code is imported or its data fetched."""

    def __init__(self, args: dict[str, Any], data: dict[str, str], for_training: bool) -> None:
        super().__init__()
        self._args, self._data, self._for_training = args, data, for_training

    def _build_task(self, entry: Any, overrides: dict[str, Any] | None) -> Any:
        config = entry.cfg | (overrides or {})
        _check_config(entry.name, config | self._args)
        try:
            return super()._build_task(entry, overrides)
        except Exception as error:
            sys.exit(f"lm-eval cannot load {entry.name}. {_explain(error)}")

    def _load_full_config(self, entry: Any, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
        config: dict[str, Any] = super()._load_full_config(entry, overrides)
        if entry.kind is Kind.GROUP:
            return config
        if self._data:
            config |= self._local_data(entry.name, config)
        for key, value in copy.deepcopy(self._args).items():
            is_merged = isinstance(value, dict) and isinstance(config.get(key), dict)
            config[key] = config[key] | value if is_merged else value
        if self._for_training and (training := config.get("training_split")):
            config["test_split"] = training
            if not (config.get("fewshot_split") or "samples" in (config.get("fewshot_config") or {})):
                config["fewshot_split"] = training  # lm-eval then keeps a document out of its own examples.
        return config

    def _local_data(self, name: str, config: dict[str, Any]) -> dict[str, Any]:
        subset = str(config.get("dataset_name"))
        files = {split: Path(path.replace("{name}", subset)).expanduser() for split, path in self._data.items()}
        for file in files.values():
            if not file.is_file():
                sys.exit(f"The option data names {file}, which is no file.")
        formats = {_FORMATS.get(Path(file.name.removesuffix(".gz")).suffix) for file in files.values()}
        if len(formats) > 1 or None in formats:
            sys.exit(f"The files in the option data must all have one of these formats: {', '.join(_FORMATS)}.")
        config = config | self._args
        examples = (config.get("fewshot_config") or {}).get("split") or config.get("fewshot_split")
        for split in (config.get("test_split") or config.get("validation_split"), examples):
            if split and split not in files:
                sys.exit(f"{name} reads the split '{split}'. Add +environment_options.data.{split}=FILE")
        unused = {
            f"{kind}_split": None for kind in ("training", "validation") if config.get(f"{kind}_split") not in files
        }
        paths = {"data_files": {split: str(file) for split, file in files.items()}}
        return unused | {"dataset_path": formats.pop(), "dataset_name": None, "dataset_kwargs": paths}


class _Task:
    """One task with its documents, and the filter and the metric that give its reward."""

    def __init__(self, task: Any, metric: str | None, filters: list[str] | None) -> None:
        self._task, self.name = task, task.config.task
        _check_config(self.name, vars(task.config) | {"output_type": task.OUTPUT_TYPE})
        _check_code(task)
        self.can_train = task.config.training_split not in (
            None,
            task.config.test_split or task.config.validation_split,
        )
        task.set_fewshot_seed(seed=DEFAULT_OTHER_SEED)
        self._docs = task.eval_docs
        try:
            trial, _ = self._score(self._docs[0], str(task.doc_to_target(self._docs[0])))
        except Exception as error:
            sys.exit(f"{self.name} cannot grade its first document. {_explain(error)}")
        self._metric, self._filter = self._choose(trial, metric, filters)

    def rows(self, prompting: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield a row for each document. One generator draws the examples of all, so the order matters."""
        task, chat = self._task, {"apply_chat_template": True, "chat_template": _as_json}
        for number, doc in enumerate(self._docs):
            shots, prefix = task.config.num_fewshot or 0, task.doc_to_prefix(doc)
            context = task.fewshot_context(doc, num_fewshot=shots, gen_prefix=prefix, **chat, **prompting)
            made = task.construct_requests(doc=doc, ctx=context, metadata=(self.name, number, 1), **chat)
            requests = made if isinstance(made, list) else [made]
            if [one.request_type for one in requests] != ["generate_until"]:
                sys.exit(f"{self.name} scores likelihoods, or asks several times for one document. It cannot run here.")
            prompt, settings = requests[0].args
            yield {
                "id": f"{self.name}/{number}",
                "responses_create_params": {"input": json.loads(prompt), **_sampling(dict(settings))},
                "target": task.doc_to_target(doc),
                "doc_id": number,
                "doc_hash": _hash(doc),
                "metric": f"{self._metric},{self._filter}",
            }

    def grade(self, doc_id: int, doc_hash: str, text: str, is_cut_off: bool) -> dict[str, Any]:
        if doc_id >= len(self._docs) or _hash(doc := self._docs[doc_id]) != doc_hash:
            sys.exit(f"Document {doc_id} of {self.name} is not the one from which this row was made.")
        may_get_zero = (is_cut_off or not text.strip()) and self._is_higher_better(self._metric)
        try:
            scores, answers = self._score(doc, text)
        except Exception as error:
            if not may_get_zero:
                raise
            self._score(doc, str(self._task.doc_to_target(doc)))  # If this raises too, the reply is not the cause.
            details = {"grader_error": f"{type(error).__name__}: {error}"[:300]}
            components = {f"{self._metric},{self._filter}": 0.0}
            return {"reward": 0.0, "components": components, "details": details, "others": {}}
        means = {key: float(value) for key, value in scores.items() if self._is_mean(key[0], value)}
        reward = means.get((self._metric, self._filter), 0.0 if may_get_zero else None)
        if reward is None:
            raise ValueError(f"{self.name} gave {self._metric} no number: {scores.get((self._metric, self._filter))!r}")
        answer = answers[self._filter]
        is_extracted = isinstance(answer, str) and self._task.config.filter_list and self._filter != "none"
        return {
            "reward": reward if self._is_higher_better(self._metric) else -reward,
            "components": {",".join(key): value for key, value in means.items()},
            "details": {"extracted_answer": None if answer == "[invalid]" else answer} if is_extracted else {},
            "others": {",".join(key): value for key, value in scores.items() if key not in means},
        }

    def _score(self, doc: Any, text: str) -> tuple[dict[tuple[str, str], Any], dict[str, Any]]:
        """Return the value of each metric after each filter, and what each filter has left of the text."""
        random.seed(DEFAULT_RANDOM_SEED)  # IFEval's checks draw random numbers, and so does its language detector.
        if detector := sys.modules.get("langdetect"):
            detector.DetectorFactory.seed = DEFAULT_RANDOM_SEED
        request = Instance("generate_until", doc, (), 0, resps=[text])
        self._task._instances = [request]
        self._task.apply_filters()
        scores = {
            (metric, name): value
            for name, answer in request.filtered_resps.items()
            for metric, value in self._task.process_results(doc, [answer]).items()
        }
        return scores, request.filtered_resps

    def _is_mean(self, metric: str, value: Any) -> bool:
        """Return True if a value is a number whose mean over the documents is lm-eval's score."""
        is_number = isinstance(value, numbers.Real | numpy.bool_) and math.isfinite(value)
        return is_number and self._task.aggregation().get(metric, mean) in (mean, nanmean, numpy.mean)

    def _is_higher_better(self, metric: str) -> bool:
        return self._task.higher_is_better().get(metric) is not False

    def _choose(self, trial: dict[tuple[str, str], Any], metric: str | None, filters: list[str] | None) -> Any:
        usable = [key for key, value in trial.items() if self._is_mean(key[0], value)]
        if not usable:
            names = ", ".join(dict.fromkeys(name for name, _ in trial))
            sys.exit(
                f"{self.name} computes its metrics ({names}) over the whole corpus, so a rollout has no reward. "
                "Run it with lm-eval itself, or give it a metric whose aggregation is mean."
            )
        chosen = [key for key in usable if key[0] == metric or (not metric and self._is_higher_better(key[0]))]
        if not (chosen := [key for key in chosen if not filters or key[1] in filters]):
            offered = "; ".join(f"metric={key[0]} filter={key[1]}" for key in usable)
            unknown = f"'{metric}' cannot be a reward. " if metric and metric not in dict(usable) else ""
            sys.exit(
                f"{unknown}Choose the reward of {self.name} with the options metric and filter, out of: {offered}."
            )
        declared = list(self._task.aggregation())
        chosen.sort(key=lambda key: declared.index(key[0]) if key[0] in declared else len(declared))
        return max(chosen, key=lambda key: sum(name in _PREFERRED for name in key))


class Worker:
    def __init__(
        self,
        task: str,
        args: dict[str, Any],
        data: dict[str, str],
        metric: str | None,
        filter: str | None,
        prompting: dict[str, Any],
    ) -> None:
        known = [one.name for one in fields(TaskConfig)]
        for key in args.keys() - set(known):
            sys.exit(f"The option args has '{key}', which is no key of an lm-eval task.{_hint(key, known)}")
        self._args, self._data, self._prompting = args, data, prompting
        self._metric, self._filters = metric, [filter] if filter else None
        self._entry, self._index = _find(task)
        self._is_group = self._entry.kind in (Kind.GROUP, Kind.TAG)
        if self._is_group:
            score = self._score_of_group(self._entry.name, self._entry.cfg or {"task": sorted(self._entry.tags)})
            self._metric, self._filters = score["metric"], self._filters or _listed(score.get("filter_list"))
        self._loaded: dict[bool, dict[str, _Task]] = {}
        self._rows: dict[bool, tuple[list[dict[str, Any]], Iterator[dict[str, Any]]]] = {}
        self._tasks(for_training=False)

    def rows(self, for_training: bool, start: int, count: int) -> list[dict[str, Any]]:
        """Return some of the rows. A group's tasks take turns, so that a limit leaves none of them out."""
        made, more = self._rows.setdefault(for_training, ([], self._all_rows(for_training)))
        made += itertools.islice(more, max(0, start + count - len(made)))
        return made[start : start + count]

    def grade(self, for_training: bool, subtask: str | None, **reply: Any) -> dict[str, Any]:
        tasks = self._tasks(for_training)
        return tasks[subtask or next(iter(tasks))].grade(**reply)

    def _all_rows(self, for_training: bool) -> Iterator[dict[str, Any]]:
        tasks = self._tasks(for_training)
        for turn in itertools.zip_longest(*(task.rows(self._prompting) for task in tasks.values())):
            for name, row in zip(tasks, turn, strict=True):
                if row:
                    yield row | {"subtask": name} if self._is_group else row

    def _tasks(self, for_training: bool) -> dict[str, _Task]:
        if for_training not in self._loaded:
            names = [name for name, one in self._tasks(False).items() if one.can_train] if for_training else None
            self._loaded[for_training] = {} if names == [] else self._load(for_training, names)
        return self._loaded[for_training]

    def _load(self, for_training: bool, names: list[str] | None) -> dict[str, _Task]:
        random.seed(DEFAULT_RANDOM_SEED)  # Some tasks shuffle their choices.
        numpy.random.seed(DEFAULT_OTHER_SEED)
        factory = _Factory(self._args, self._data, for_training)
        built = factory.build(self._entry, registry=dict(self._index))
        tasks = built.get_all_tasks() if self._is_group else [built]
        wanted = [one for one in tasks if names is None or one.config.task in names]
        return {one.config.task: _Task(one, self._metric, self._filters) for one in wanted}

    def _score_of_group(self, name: str, config: dict[str, Any], metric: str | None = None) -> dict[str, Any]:
        """Return a group's metric. Refuse a group whose score is not the mean over all its documents."""
        metric = metric or self._metric
        members = [one if isinstance(one, dict) else {"task": one} for one in _listed(config.get("task"))]
        names = [str(one.get("group") or one.get("task")) for one in members]
        scores = [
            one
            for one in _listed(config.get("aggregate_metric_list"))
            if one.get("weight_by_size", True) and one.get("aggregation", "mean") == "mean"
            if metric in (None, one["metric"])
        ]
        if not scores:
            sys.exit(
                f"{name} is a set of tasks whose {metric or 'score'} is not one mean over all their documents. Select "
                f"each, as in --environment lm_eval/{names[0]}. It has: {', '.join(names[:20])}"
                + (f" and {len(names) - 20} more." if len(names) > 20 else ".")
            )
        score: dict[str, Any] = max(scores, key=lambda one: one["metric"] in _PREFERRED)
        for inner, member in zip(names, members, strict=True):
            own = (self._index[inner].cfg or {}) if inner in self._index else member
            if "group" in own:
                self._score_of_group(inner, own, score["metric"])
        return score


def _find(name: str) -> tuple[Any, dict[str, Any]]:
    """Return the entry for a name or a YAML file, and the index in which a group finds its members."""
    if not (path := name if name.endswith((".yaml", ".yml")) else _file_of_task(name)):
        index = TaskManager().task_index
        if name not in index:
            hint = _hint(name, list(index)) or " To see its tasks, run: gym search lm_eval"
            sys.exit(f"lm-eval has no task '{name}'.{hint}")
        return index[name], index
    file, found = Path(path).expanduser().resolve(), dict[str, Any]()
    try:
        TaskIndex.process_cfg(load_yaml(file, resolve_func=False), file, found)
    except Exception as error:
        sys.exit(f"{file} cannot be read as a task of lm-eval. {type(error).__name__}: {error}")
    entry = next(iter(found.values()))
    return entry, TaskManager(include_path=file.parent).task_index if entry.kind is Kind.GROUP else found


def _file_of_task(name: str) -> str | None:
    """Return the first of lm-eval's files that plainly defines a task. Its index takes seconds to build."""
    line = re.compile(rf"""^["']?task["']?: *["']?{re.escape(name)}["']? *$""".encode(), re.M)
    files = sorted(map(str, Path(inspect.getfile(TaskManager)).parent.rglob("*.yaml")))
    return next((file for file in files if line.search(Path(file).read_bytes())), None)


def _check_config(name: str, config: dict[str, Any]) -> None:
    if (kind := config.get("output_type") or "generate_until") != "generate_until":
        sys.exit(
            f"{name} is a {kind} task: it scores the likelihood of given text, which a chat model does not report. "
            f"Look for a generative version with: gym search lm_eval {name.partition('_')[0]}"
        )
    if config.get("unsafe_code"):
        sys.exit(f"{name} runs the model's code outside any sandbox. {_OUR_BENCHMARKS}")
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        sys.exit(f"{name} has images or sound. Only lm-eval's text tasks run here.")
    if config.get("repeats", 1) != 1:
        sys.exit(
            f"{name} scores {config['repeats']} replies together. Select a task that asks once, and give "
            f"--num-repeats {config['repeats']}, which reports pass@k and majority@k."
        )


def _check_code(task: Any) -> None:
    """Refuse a task whose grading code can run text. Not every such task of lm-eval's is marked `unsafe_code`."""
    config = task.config
    parts = [type(task), config.process_results, *(one["metric"] for one in config.metric_list or ())]
    parts += [value for one in config.filter_list or () for step in one["filter"] for value in step.values()]
    seen = set()
    while parts:
        part = parts.pop()
        names = vars(part) if inspect.ismodule(part) else getattr(part, "__globals__", None)
        if inspect.isclass(part):
            parts += [*vars(part).values(), *part.__bases__]
        elif isinstance(names, dict) and _is_task_code(file := str(names.get("__file__"))) and file not in seen:
            seen.add(file)
            parts += [one for one in names.values() if not inspect.isclass(one) or one.__module__ not in sys.modules]
            for node in ast.walk(ast.parse(Path(file).read_bytes())):
                if isinstance(node, ast.Call) and _runs_text(called := ast.unparse(node.func)):
                    sys.exit(
                        f"{config.task} could run the model's text outside any sandbox: line {node.lineno} of {file} "
                        f"calls {called}. {_OUR_BENCHMARKS} For mathematics, use --environment math."
                    )


def _is_task_code(file: str) -> bool:
    """Return True for a file of lm-eval's tasks or of the user's, and False for a library's."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return file.endswith(".py") and ("/lm_eval/tasks/" in file or not file.startswith(libraries))


def _runs_text(called: str) -> bool:
    return called in _RUNS_CODE or called.startswith("subprocess.") or called.rpartition(".")[2] in _EVALUATES_TEXT


def _sampling(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a task's `generation_kwargs` as the parameters that lm-eval sends to a chat server."""
    settings.pop("do_sample", None)
    most = settings.pop("max_gen_toks", DEFAULT_MAX_GEN_TOKS)
    params = {"max_output_tokens": settings.pop("max_tokens", most), "temperature": settings.pop("temperature", 0)}
    if "top_p" in settings:
        params["top_p"] = settings.pop("top_p")
    if stop := [one for one in _listed(settings.pop("until", None))[:_MOST_STOPS] if one]:
        settings["stop"] = stop
    return params | {"metadata": {"extra_body": json.dumps(settings)}} if settings else params


def _explain(error: Exception) -> str:
    """Return an error of lm-eval's as a sentence, with the fix if there is one."""
    text = f"{type(error).__name__}: {' '.join(str(error).replace('*', '').split()).rstrip('.')}."
    if isinstance(error, ImportError):
        return f"{text} Install what is missing with: {sys.executable} -m pip install PACKAGE"
    if isinstance(error, OSError):
        return f"{text} For local files, give +environment_options.data.SPLIT=FILE"
    return text


def _as_json(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    return json.dumps(messages, ensure_ascii=False)


def _hash(doc: Any) -> str:
    return hashlib.sha256(json.dumps(doc, default=str).encode()).hexdigest()[:16]


def _hint(name: str, known: list[str]) -> str:
    near = difflib.get_close_matches(name, known)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
