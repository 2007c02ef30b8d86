"""The keys of a configuration that are no settings of ours: NeMo Gym's, which are ignored or refused, and typos."""

import logging
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

from gym_core.config.compose import ENV_FILE, KNOWN, OVERRIDE, Composed, is_setting
from gym_core.config.settings import SERVER_TYPES, is_block
from gym_core.errors import did_you_mean
from gym_core.nemo.blocks import complete_instances

log = logging.getLogger(__name__)

_INERT = """
    allow_openai_version_skew data_source disallowed_ports error_on_* global_aiohttp_*
    head_server_deps hf_* json max_resident_rollout_tasks mlflow_* model_call_capture_dir
    nemo_gym_log_dir num_prepare_benchmark_processes observability_enabled pip_install_verbose profiling_*
    retain_results_in_memory telemetry token_id_capture upload_rollouts* uv_* uvicorn_* verbose
    wandb_*
"""
PASSED_ON = ("python_version", "ray_head_node_address", "skip_venv_if_present", "uv_venv_dir")
"""The keys that are passed on to whatever starts NeMo Gym's own servers."""

_NEVER_ZERO = "a failure is never scored as 0 here. Run again with --resume to retry what failed"
REFUSED = {
    "count_failure_classes_as_zero": _NEVER_ZERO,
    "count_missing_rollouts_as_zero": _NEVER_ZERO,
    "rollout_collection_driver": "a driver is written against NeMo Gym's package. Port it to gym_core.stream",
}
"""Keys that cannot be honoured, and whose neglect would change what a run means. Each has its reason."""


def problems_in(composed: Composed) -> Iterator[tuple[str, str]]:
    """Yield each key that cannot be used, with the reason.

    In `env.yaml`, and in a config with server blocks, an unknown key is accepted unless it looks like a typo, because
    a server's code may read any key.
    """
    has_servers = any(map(is_block, composed.values.values()))
    complete = complete_instances(composed.values)
    for key, value in composed.values.items():
        if is_block(value) and key not in complete and composed.origins.get(key) == OVERRIDE:
            hint = did_you_mean(key, complete) or " Select it, or give its config with --config."
            yield key, f"An override sets a field of '{key}', but no such instance is loaded.{hint}"
    for key in _unread(composed):
        origin = composed.origins.get(key)
        where = f" in {origin}" if origin else ""
        if typo := _misspelt_type(composed.values[key]):
            yield key, f"'{key}'{where} has no known server type.{typo}"
        elif key in REFUSED:
            yield key, f"Cannot use '{key}'{where}: {REFUSED[key]}."
        elif key == "token_id_capture" and _sends_tokens_away(composed.values[key]):
            yield key, f"Cannot use the sink or external_staging of '{key}'{where}: tokens are kept in each rollout."
        elif key not in KNOWN and not is_inert(key):
            is_free = has_servers or origin == ENV_FILE
            if (hint := did_you_mean(key, KNOWN, closeness=0.9 if is_free else 0.65)) or not is_free:
                yield key, f"Unknown setting '{key}'{where}.{hint}"


def report_unused(composed: Composed, reported: Collection[str]) -> None:
    """Log the keys and the server blocks that have no effect, other than those in `env.yaml` or already `reported`."""
    unused = [key for key in _unread(composed) if key not in reported and composed.origins.get(key) != ENV_FILE]
    for tracker in re.findall(r"\w+", str(composed.values.get("tracker") or "")):  # It reads the keys with its name.
        unused = [key for key in unused if not key.startswith((f"{tracker}_", "upload_rollouts"))]
    if unused:
        log.info("These NeMo Gym settings have no effect here: %s", ", ".join(unused))
    if composed.values.get("no_serve"):  # Its config may hold overrides of instances that the running servers have.
        return
    complete = complete_instances(composed.values)
    for key, value in composed.values.items():
        if is_block(value) and key not in complete and composed.origins.get(key) != ENV_FILE:
            log.warning("'%s' is passed over, since it has no entrypoint. To use it, add: entrypoint: app.py", key)


def is_inert(key: str) -> bool:
    """Return True for a key that configures machinery which gym-core does without."""
    return key not in PASSED_ON and any(fnmatchcase(key, pattern) for pattern in _INERT.split())


def _sends_tokens_away(block: Any) -> bool:
    """Return True if `token_id_capture` names a place for tokens. A trainer that waits there would get none."""
    if not (isinstance(block, dict) and block.get("enabled")):
        return False
    return bool(block.get("sink") or block.get("external_staging"))


def _misspelt_type(value: Any) -> str:
    hints = (did_you_mean(str(kind), SERVER_TYPES, 0.9) for kind in value) if isinstance(value, dict) else ()
    return next(filter(None, hints), "")


def _unread(composed: Composed) -> Iterator[str]:
    for key, value in composed.values.items():
        is_read = is_setting(key, value) or is_block(value) or key in composed.variables or key in PASSED_ON
        if not (is_read or key.startswith("_") or (key in REFUSED and not value)):
            yield key
