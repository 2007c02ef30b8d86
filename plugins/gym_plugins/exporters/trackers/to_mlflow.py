"""Sending a run to MLflow."""

import logging
import os
import re
import time
import zlib
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr

from gym_core import Exporter, GymError, StoredRun, find_key
from gym_plugins.exporters.trackers.contents import Contents, Options, contents_of, flattened
from gym_plugins.exporters.trackers.variables import variables

log = logging.getLogger(__name__)

_LONGEST_NAME = 250
_LONGEST_VALUE = 6000
_CREDENTIALS = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")


class Mlflow(Exporter):
    suffix = None

    class Config(Options):
        mlflow_tracking_uri: str = Field(min_length=1, description="The server, such as http://localhost:5000.")
        mlflow_tracking_token: SecretStr | None = Field(None, description="Default: MLFLOW_TRACKING_TOKEN.")
        mlflow_experiment_name: str = Field("gym", min_length=1, description="It is made if it does not exist.")
        mlflow_run_name: str | None = Field(None, description="Default: the run's name.")

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        config, contents = self.config, contents_of(run, self.config)
        found = {name: find_key(config.mlflow_tracking_uri, [name]) for name in _CREDENTIALS}
        # MLflow would send these to any server, and takes an empty one for unset.
        credentials: dict[str, str | SecretStr] = {name: one.key or "" for name, one in found.items()}
        if config.mlflow_tracking_token:
            credentials["MLFLOW_TRACKING_TOKEN"] = config.mlflow_tracking_token
        with variables(
            MLFLOW_DISABLE_TELEMETRY="true",
            MLFLOW_DISABLE_AGENT_HINT="true",
            MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
            MLFLOW_TRACKING_URI=config.mlflow_tracking_uri,  # MLflow 3.0 sends files there, whatever the client's is.
            **credentials,
            # With MLflow's default of seven retries, a mistyped address takes four minutes to be reported.
            MLFLOW_HTTP_REQUEST_MAX_RETRIES=os.environ.get("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3"),
        ):
            from mlflow import MlflowClient, MlflowException

            client = MlflowClient(config.mlflow_tracking_uri)
            try:
                experiment = _experiment(client, config.mlflow_experiment_name)
            except MlflowException as error:
                withheld = "".join(one.note for name, one in found.items() if not credentials[name])
                if not withheld:
                    raise
                raise GymError(f"{error}{withheld} Give this server's own as mlflow_tracking_token.") from None
            run_id = client.create_run(experiment, run_name=config.mlflow_run_name or run.name).info.run_id
            try:
                _send(client, run_id, contents)
            except BaseException:
                _remove_incomplete(client, run_id)
                raise
        return {"experiment_id": experiment, "run_id": run_id, "metrics": len(contents.metrics)}


def _experiment(client: Any, name: str) -> str:
    from mlflow import MlflowException

    if not (found := client.get_experiment_by_name(name)):
        try:
            return str(client.create_experiment(name))
        except MlflowException:  # Another export may have made it just now.
            if not (found := client.get_experiment_by_name(name)):
                raise
    return str(found.experiment_id)


def _send(client: Any, run_id: str, contents: Contents) -> None:
    from mlflow.entities import Metric, Param

    now = int(time.time() * 1000)
    metrics = [Metric(allowed_name(name), float(value), now, 0) for name, value in contents.metrics.items()]
    texts = {allowed_name(name): str(one) for name, one in flattened(contents.parameters, ".") if one is not None}
    parameters = [Param(name, text[:_LONGEST_VALUE]) for name, text in texts.items()]
    client.log_batch(run_id, metrics, parameters, synchronous=True)
    for file in contents.files:
        client.log_artifact(run_id, str(file))
    client.set_terminated(run_id, "FINISHED")


def _remove_incomplete(client: Any, run_id: str) -> None:
    try:
        client.set_terminated(run_id, "FAILED")
        client.delete_run(run_id)
    except Exception:
        log.warning("The incomplete MLflow run %s could not be removed. Delete it there.", run_id)


def allowed_name(name: str) -> str:
    """Return a name that MLflow accepts: a tidy relative path of plain characters. `pass@1` becomes `pass_at_1`."""
    plain = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))
    tidy = "/".join(re.sub(r"^\.|^$", "_", part) for part in plain.split("/"))
    if len(tidy) <= _LONGEST_NAME:
        return tidy
    return f"{tidy[: _LONGEST_NAME - 9]}_{zlib.crc32(tidy.encode()):08x}"
