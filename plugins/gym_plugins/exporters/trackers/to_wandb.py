"""A run in Weights & Biases. The client's own folder, which `wandb sync` uploads, is the export's output."""

import itertools
import json
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr

from gym_core import Exporter, GymError, Rollout, StoredRun, summarize_run, text_of
from gym_plugins.exporters.trackers.contents import Contents, Options, contents_of
from gym_plugins.exporters.trackers.variables import variables

_COLUMNS = ["environment", "task_index", "rollout_index", "reward", "stop_reason", "prompt", "response"]
_MOST_ROWS = 10_000  # W&B shows no more.
_LONGEST_TEXT = 4000


class Wandb(Exporter):
    class Config(Options):
        wandb_project: str = Field("gym", pattern=r"^[^/\\#?%:]{1,128}$", description="The project.")
        wandb_name: str | None = Field(None, description="Default: the run's name.")
        wandb_api_key: SecretStr | None = Field(None, description="Default: WANDB_API_KEY, or that of wandb login.")
        wandb_mode: Literal["online", "offline"] | None = Field(None, description="Default: WANDB_MODE, or online.")

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        config, contents = self.config, contents_of(run, self.config)
        with variables(WANDB_ERROR_REPORTING="false", WANDB_API_KEY=config.wandb_api_key, WANDB_MODE=config.wandb_mode):
            import wandb

            # The machine, code and command line at hand are those of the export, not of the run.
            settings = wandb.Settings(
                silent=True,
                console="off",
                save_code=False,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            )
            name, parameters = config.wandb_name or run.name, contents.parameters
            try:
                # Leaving the block by an exception marks the run as failed.
                with wandb.init(
                    project=config.wandb_project, name=name, config=parameters, dir=path, settings=settings
                ) as sent:
                    if sent.disabled:
                        raise GymError("W&B is disabled, so nothing would be sent. Give +wandb_mode=online or offline.")
                    self._send(sent, run, contents)
                    where = {"mode": "offline"} if sent.offline else {"url": sent.url}
                    return {"run_id": sent.id, **where, "metrics": len(contents.metrics)}
            finally:
                wandb.teardown()  # Its service must close its files before their folder is moved.

    def _send(self, sent: Any, run: StoredRun, contents: Contents) -> None:
        import wandb

        tables = {}
        if self.config.upload_rollouts:
            rows = list(itertools.islice(_rows(run), _MOST_ROWS))
            columns = list(dict.fromkeys(itertools.chain(_COLUMNS, *rows)))
            tables["rollouts"] = wandb.Table(columns=columns, data=[list(map(row.get, columns)) for row in rows])
        sent.log(contents.metrics | tables)
        for file in contents.files:  # Given the original, W&B would keep only a link to it.
            sent.save(shutil.copy(file, sent.dir), base_path=sent.dir, policy="end")


def _rows(run: StoredRun) -> Iterator[dict[str, Any]]:
    """Yield a row of the table for each rollout, or for each of its players."""
    environments = summarize_run(run)
    for rollout in run.rollouts(failures=True):
        parts = environments[rollout.environment].parts
        if not rollout.players:
            yield _row(rollout, parts)
        for player, role in rollout.players.items():
            # The parts that a run adds are not computed for another model's player, which has only its own.
            yield _row(rollout.of_player(player), parts if role == "policy" else ()) | {"player": player, "role": role}


def _row(rollout: Rollout, parts: Collection[str]) -> dict[str, Any]:
    """Return a row. Any of `parts` that added nothing to this rollout's reward is 0."""
    verdict = rollout.verdict if rollout.verdict and not rollout.verdict.masked else None
    asked = next((item["content"] for item in reversed(rollout.request.input) if item.get("role") == "user"), "")
    texts = (text[:_LONGEST_TEXT].encode(errors="replace").decode() for text in (text_of(asked), rollout.response.text))
    values = [rollout.environment, rollout.task_index, rollout.rollout_index, verdict and verdict.reward]
    row = dict(zip(_COLUMNS, [*values, rollout.stop_reason, *texts], strict=True))
    if verdict and (parts or verdict.weights):
        row |= {f"parts/{name}": one for name, one in (dict.fromkeys(parts, 0.0) | verdict.parts).items()}
    if verdict and verdict.step_rewards:
        row["step_rewards"] = json.dumps(verdict.step_rewards)
    return row
