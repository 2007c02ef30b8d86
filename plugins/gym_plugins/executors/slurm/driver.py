"""The step that evaluates, and the one that joins shards."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.overrides import as_words
from gym_plugins.executors.slurm.secrets import SHORTEST_KEY, Secrets
from gym_plugins.executors.slurm.services import ServiceSteps
from gym_plugins.executors.slurm.spec import Benchmark, Driver, Install, ModelService
from gym_plugins.executors.slurm.steps import Code, Step, run

_OUTPUT = f"{shell.variable('GYM_OUTPUT')}/rollouts.jsonl"

_INSTALL = """checkout=$(mktemp -d)
git {} --quiet -- {} "$checkout"
cd "$checkout"
git checkout --quiet {}
python3 -m venv .venv
source .venv/bin/activate
pip install --quiet ."""
_URL_WITH_LOGIN = re.compile(r"(https?://)([^/]+)@([^/]+)(.*)")
_POLICY_KEYS = ("policy_api_key", "model_api_key")


@dataclass(frozen=True, kw_only=True)
class DriverSteps:
    """Makes the steps in which a job runs `gym`: the evaluation, and the join of its shards."""

    driver: Driver
    services: ServiceSteps
    secrets: Secrets
    programs: str | None
    """The folder with this `gym`, if the job can see it."""
    workdir: str | None
    run_words: Sequence[str] = ()
    """The flags of the short form, which take the place of a benchmark's `run`."""

    def evaluate(self, benchmark: Benchmark, folder: str, shards: int | None) -> Step:
        lines = []
        if benchmark.prepare:
            lines.append(run("gym", "eval", "prepare", *as_words(benchmark.prepare, self.secrets)))
        if benchmark.command:
            told = {"bench_dir": folder, **self._policy()}
            exports = (f"NEMO_GYM_{key.upper()}={value}" for key, value in told.items())
            return self._step(folder, [*lines, run("export", *exports), run("eval", benchmark.command)])
        words = [*self._settings(benchmark), "+require_complete=true", "--output", _OUTPUT]
        shard = ["--shard", f"{shell.variable('SLURM_ARRAY_TASK_ID')}/{shards}"] if shards else []
        return self._step(folder, [*lines, run("exec", "gym", "eval", "run", *words, *shard, "--resume")])

    def join(self, folder: str) -> Step:
        command = Code('exec gym eval aggregate "$GYM_OUTPUT"/shard-*/rollouts.jsonl --output {}', [[_OUTPUT]])
        step = self._step(folder, [command])
        step.node = 0
        return step

    def _policy(self) -> dict[str, str]:
        if not isinstance(policy := self.services.policy, ModelService):
            return {}
        urls, name = ",".join(self.services.policy_urls), policy.served_model_name or policy.model
        return {
            "policy_base_url": urls,
            "policy_model_name": name,
            "policy_api_key": self.services.policy_key or "dummy",
        }

    def _settings(self, benchmark: Benchmark) -> Sequence[str]:
        """Return the words for `gym eval run`. A later override wins, so the benchmark's own come last."""
        policy = self._policy()
        if policy and self.driver.policy_model_type:
            policy["model_type"] = self.driver.policy_model_type
        own = dict(benchmark.run)
        for name in _POLICY_KEYS:  # A placeholder such as `dummy` must not replace the service's key.
            if self.services.policy_key and len(str(own.get(name))) < SHORTEST_KEY:
                own.pop(name, None)
        return [*as_words(policy, self.secrets), *(self.run_words or as_words(own, self.secrets))]

    def _step(self, folder: str, lines: list[Code]) -> Step:
        driver, first = self.driver, []
        if self.programs:
            first.append(run("export", f"PATH={self.programs}:{shell.variable('PATH')}"))
        if driver.gym_install:
            first += _install_lines(driver.gym_install)
        elif self.workdir:
            first.append(run("cd", self.workdir))
        return Step(
            name="driver",
            node=self.services.driver_node,
            lines=[*first, *lines],
            container=driver.container,
            mounts=[*driver.mounts, f"{folder}:{folder}"] if driver.container else [],
            env=driver.env,
        )


def _install_lines(install: Install) -> list[Code]:
    """Return the lines that install gym. A credential helper gives git any login, since `ps` would show the URL."""
    if not (found := _URL_WITH_LOGIN.fullmatch(install.repo)):
        return [Code(_INSTALL, [["clone"], [install.repo], [install.ref]])]
    scheme, login, host, path = found.groups()
    helper = f'credential.{scheme}{host}.helper=!echo "url=$GYM_GIT_CREDENTIAL"; :'
    clone = ["-c", "credential.helper=", "-c", helper, "clone"]  # The user's own helpers might store the login.
    return [
        run("export", f"GYM_GIT_CREDENTIAL={scheme}{login}{'' if ':' in login else ':'}@{host}"),
        Code(_INSTALL, [clone, [f"{scheme}{host}{path}"], [install.ref]]),
    ]
