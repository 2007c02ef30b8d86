"""`gym env validate --server-types`, which checks each server block against the options of its component."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from gym_core.config.compose import gather, to_settings
from gym_core.config.settings import ModelSettings, Settings
from gym_core.errors import GymError, explain
from gym_core.nemo.blocks import MODELS, complete_instances
from gym_core.nemo.translate import Translator
from gym_core.plan.components import build_workload
from gym_core.plan.models import build_model, model_entry
from gym_core.plan.spec import HOSTED, Selection
from gym_core.registry.catalog import Catalog


@dataclass(frozen=True)
class Finding:
    instance: str
    message: str
    is_error: bool = True


class NotComposed(GymError):
    """The configs cannot be merged and resolved, so no block was looked at."""


def check_server_types(keywords: Mapping[str, Any], ignored: Sequence[str]) -> tuple[int, list[Finding]]:
    """Return the number of instances, and the findings except those about a value that holds an `ignored` text."""
    try:
        composed, roots = gather(keywords, as_instances=True)
        settings, instances = to_settings(composed), complete_instances(composed.values)
        catalog = Catalog(roots, with_configs=False)
        translator = Translator(catalog, settings, instances, composed.values)
    except GymError as error:
        raise NotComposed(str(error)) from error
    findings: list[Finding] = []
    runnables = translator.runnables()
    for instance in [*runnables, *(one for one in instances.values() if one.type == MODELS)]:
        try:
            if instance.type == MODELS:
                chosen = translator.model(instance.name)
                assert isinstance(chosen, ModelSettings)  # The command line gives no instance of Model.
                build_model(model_entry(catalog, chosen), chosen)
            else:
                findings += _check_pair(catalog, settings, translator.selection(instance, runnables))
        except GymError as error:
            findings += (Finding(instance.name, message) for message in _messages(error, ignored))
    findings += [Finding(name.partition(".")[0], f"{name} has no effect here.", False) for name in translator.unused]
    return len(instances), findings


def _check_pair(catalog: Catalog, settings: Settings, selection: Selection) -> Iterator[Finding]:
    workload = build_workload(catalog, settings, selection, [selection])
    if selection.placement in (HOSTED, "venv", "url"):
        yield Finding(
            workload.names.resources, "Its class is not imported here, so its fields were not checked.", False
        )


def _messages(error: GymError, ignored: Sequence[str]) -> Iterator[str]:
    cause = error.__context__
    if not isinstance(cause, ValidationError):
        yield str(error)
        return
    subject = str(error).removesuffix(f"{explain(cause)}.")
    for finding in cause.errors():
        if finding["type"] == "missing" or not any(text in str(finding["input"]) for text in ignored):
            yield f"{subject}'{'.'.join(map(str, finding['loc']))}': {finding['msg']}."
