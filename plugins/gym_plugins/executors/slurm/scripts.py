"""Batch scripts. Every word of one passes through `_join`, which hides secrets and quotes the rest."""

from collections.abc import Iterable, Iterator
from importlib import resources

from gym_core import GymError
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.driver import DriverSteps
from gym_plugins.executors.slurm.record import GUARD_FOLDER, JOIN_SCRIPT, RUN_SCRIPT, folder_of_shard, state_file
from gym_plugins.executors.slurm.spec import Budget, JobSpec, seconds_in
from gym_plugins.executors.slurm.steps import Step, Words

_MOST_GRACE = 120
_BUILTINS = ("cd", "eval", "export")  # These start no process, so `ps` does not show their words.


class Scripts:
    def __init__(self, spec: JobSpec, driver_steps: DriverSteps, shards: int | None) -> None:
        self._spec, self._driver_steps, self._shards = spec, driver_steps, shards
        self._cluster, self._secrets, self._services = spec.cluster, driver_steps.secrets, driver_steps.services
        walltime = seconds_in(self._cluster.walltime or "0")
        self._grace = min(_MOST_GRACE, max(60, walltime) // 4) if walltime else _MOST_GRACE

    def for_benchmark(self, name: str, folder: str) -> dict[str, str]:
        """Return the scripts of one benchmark, by their file names."""
        benchmark, pool, shards = self._spec.driver.benchmarks[name], self._cluster.pool, self._shards
        task = shell.variable("SLURM_ARRAY_TASK_ID")
        asked: dict[str, object] = {"nodes": pool.nodes, "ntasks-per-node": pool.ntasks_per_node}
        if pool.gpus_per_node:
            asked["gpus-per-node"] = pool.gpus_per_node
        if shards:
            asked |= {"array": f"0-{shards - 1}", "output": "logs/job-%A_%a.log"}
        asked["no-requeue" if benchmark.command else "requeue"] = None  # A command would start again from nothing.
        output = f"{folder}/{folder_of_shard(task, shards) if shards else 'artifacts'}"
        lines = [
            *self._head(f"gym-{name}", folder, asked | pool.extra_args),
            *self._begin(output, state_file(task if shards else "run"), benchmark.budget, bool(benchmark.resumable)),
            *self._service_lines(folder),
            *self._step("drive", self._driver_steps.evaluate(benchmark, folder, shards), "driver"),
        ]
        scripts = {RUN_SCRIPT: lines}
        if shards:
            scripts[JOIN_SCRIPT] = [
                *self._head(f"gym-{name}-join", folder, {"nodes": 1}),
                *self._begin(f"{folder}/artifacts", state_file("join"), Budget(), resumable=False),
                *self._step("drive", self._driver_steps.join(folder), "driver"),
            ]
        return {file: "\n".join(text) + "\n" for file, text in scripts.items()}

    def _join(self, words: Iterable[str]) -> str:
        return shell.join(map(self._secrets.hide, words))

    def _head(self, name: str, folder: str, asked: dict[str, object]) -> Iterator[str]:
        cluster = self._cluster
        chosen = {"account": cluster.account, "partition": cluster.pool.partition, "time": cluster.walltime}
        options: dict[str, object] = {"job-name": name, "chdir": folder, "output": "logs/job-%j.log"}
        options |= {"open-mode": "append", "signal": f"B:USR1@{self._grace}"}
        options |= {option: value for option, value in chosen.items() if value} | asked | cluster.extra_args
        yield "#!/bin/bash"
        for option, value in options.items():
            if self._secrets.hide(str(value)) != str(value):
                raise GymError(f"The job's --{option} holds a secret, and every user of Slurm could read it there.")
            yield shell.directive(option, None if value is None else str(value))
        yield "\n" + resources.files("gym_plugins.executors.slurm").joinpath("runtime.sh").read_text()

    def _begin(self, output: str, state: str, budget: Budget, resumable: bool) -> Iterator[str]:
        limit, answer = seconds_in(budget.max_walltime or "0"), "yes" if resumable else "no"
        yield "# This job."
        yield f"resumable={answer} max_retries={budget.max_retries} max_seconds={limit} grace={self._grace}"
        yield self._join(["export", f"GYM_OUTPUT={output}"])
        yield self._join(["begin", state])

    def _service_lines(self, folder: str) -> Iterator[str]:
        services = self._services
        if services.uses_ray:
            yield "guard_ray"
        if any(step.needs_key for step in services.steps):
            yield self._join(["guard_models", *services.model_urls])
            yield self._join(["export", f"GYM_GUARD={folder}/{GUARD_FOLDER}"])
        for pool in self._cluster.node_pools:
            nodes = ",".join(shell.variable(f"GYM_NODE_{node}") for node in self._cluster.nodes_of(pool))
            yield self._join(["export", f"GYM_POOL_{shell.as_variable_name(pool)}_NODES={nodes}"])
        yield from (self._join(["export", f"{name}={value}"]) for name, value in services.exports.items())
        for step in services.steps:
            if step.port:
                yield self._join(["vacant", step.label, services.host_of(step.node), str(step.port)])
        for number, step in enumerate(services.steps):
            yield from self._step(self._join(["start", step.label]), step, f"service_{number}")
        for step in services.steps:
            if probe := step.probe:
                host = services.host_of(step.node)
                yield self._join(["await", step.label, str(probe.seconds), host, str(probe.port), probe.path])
            if step.needs_key:
                yield self._join(["locked", step.label, services.host_of(step.node), str(step.port)])

    def _step(self, starter: str, step: Step, function: str) -> Iterator[str]:
        yield f"\n{function}() {{"
        if step.env:  # In the step, since with Pyxis an image's own variables win over those of srun.
            exports = (f"{name}={self._secrets.word_for(text)}" for name, text in step.env.items())
            yield "  " + self._join(["export", *exports])
        for line in step.lines:
            for words in line.parts:
                if words[0] not in _BUILTINS:
                    self._check_no_secret(step, words)
            yield "  " + line.text.replace("\n", "\n  ").format(*map(self._join, line.parts))
        yield "}"
        options = [f"--nodelist={shell.variable(f'GYM_NODE_{step.node}')}"]
        if step.container:
            options += [f"--container-image={step.container}", "--no-container-mount-home"]
        if mounts := [mount if ":" in mount else f"{mount}:{mount}" for mount in step.mounts]:
            options.append(f"--container-mounts={','.join(mounts)}")
        self._check_no_secret(step, options)
        yield f"{starter} {function} {self._join(options)}"

    def _check_no_secret(self, step: Step, words: Words) -> None:
        if shown := next((word for word in words if self._secrets.hide(word) != word), None):
            before = self._secrets.masked(" ".join(["", *words][words.index(shown) :][:2]).strip())
            raise GymError(
                f"'{step.name}' would have a secret on a command line ({before}), where every user of its node "
                "could read it. Give it in a variable under env, or in a file."
            )
