"""What a run or a server plays: by selectors, by server blocks, by what its rows name, or by what is served."""

import logging
from collections.abc import Callable, Sequence

from gym_core.config.settings import Settings
from gym_core.errors import UsageError, did_you_mean
from gym_core.nemo.blocks import AGENTS, Instance
from gym_core.nemo.instances import Translator
from gym_core.nemo.library import SELECTOR_KINDS
from gym_core.placement.remote_stub import Elsewhere
from gym_core.plan.building import split_agent_ref
from gym_core.plan.environments import Selection, Wiring, select, select_named
from gym_core.registry.catalog import Catalog

log = logging.getLogger(__name__)

Addressees = Callable[[], list[str]]
"""Reads the input for the names that its rows are sent to."""


def choose(catalog: Catalog, settings: Settings, translator: Translator, named: Addressees | None) -> list[Selection]:
    """With no `named`, as for serving, every instance is chosen."""
    players: Sequence[Instance] = translator.players()
    if settings.no_serve:
        return _served(settings, translator, [one for one in players if one.type == AGENTS], named or list)
    selections = select_named(catalog, settings)
    if players:
        players = _wanted(catalog, settings, translator, players, named) if named else players
        selections += [translator.selection(player, players) for player in players]
    elif named and not selections:
        kinds = SELECTOR_KINDS["resources_server"]
        selections = [select(catalog, name, *kinds, settings=settings) for name in _implied(catalog, settings, named)]
    if not selections:
        example = "--environment calculator" + " --limit 8" * bool(named)
        raise UsageError(f"Name what to run with --environment or --benchmark. Try: {example}")
    names = [selection.name for selection in selections]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"'{twice}' is selected twice. To run its tasks twice, give --num-repeats 2.")
    for key in ("placement", "environment_url"):
        for name in by_name.keys() - set(names) if isinstance(by_name := getattr(settings, key), dict) else ():
            raise UsageError(f"'{key}' names '{name}', which is not selected.{did_you_mean(name, names)}")
    return selections


def _implied(catalog: Catalog, settings: Settings, named: Addressees) -> list[str]:
    """NeMo Gym's commands and rows name an agent instance, such as `mcqa_simple_agent`, and no environment."""
    if isinstance(settings.agent, str) and (pair := split_agent_ref(catalog, settings.agent)):
        return [pair[0]]
    return list(dict.fromkeys((split_agent_ref(catalog, name) or [name])[0] for name in named()))


def _wanted(
    catalog: Catalog | None, settings: Settings, translator: Translator, players: Sequence[Instance], named: Addressees
) -> Sequence[Instance]:
    """A config may declare more than a run uses. The rest is not started, and need not work here."""
    agent = settings.agent_map.get(settings.agent, settings.agent) if isinstance(settings.agent, str) else None
    if agent and not (catalog and catalog.candidates("agents", agent)):
        return _called(translator, players, [agent])
    if len(players) == 1:
        return players
    if settings.input is not None:
        return _called(translator, players, named()) or players
    with_tasks = [
        one
        for one in players
        if any(settings.split in (None, dataset.type) for dataset in translator.datasets(one))
        or (translator.is_stand_in(one) and not translator.datasets(one))
    ]
    return with_tasks or players


def _called(translator: Translator, players: Sequence[Instance], wanted: Sequence[str]) -> list[Instance]:
    known = {name: player for player in reversed(players) for name in translator.names(player).all()}
    for name in wanted:
        if name not in known:
            agents = ", ".join(translator.names(player).agent for player in players)
            raise UsageError(f"There is no agent '{name}'.{did_you_mean(name, known) or f' There are: {agents}.'}")
    return list({known[name].name: known[name] for name in wanted}.values())


def _served(
    settings: Settings, translator: Translator, agents: Sequence[Instance], named: Addressees
) -> list[Selection]:
    if settings.input is None:
        raise UsageError("--no-serve needs the tasks: give --input.")
    if settings.agent_type or settings.placement or settings.environment_url:
        raise UsageError("With --no-serve, the agent and the placement are those of the running servers.")
    if not agents:
        raise UsageError("The running servers have no agent to collect from.")
    selected = [*settings.environment, *settings.benchmark, *settings.resources_server]
    known = {name for agent in agents for name in translator.names(agent).all()}
    if unknown := [name for name in selected if not any(str(name) in one for one in known)]:
        log.warning("No running instance is named after '%s'. Rows go where they, or --agent, say.", unknown[0])
    elif not settings.agent and selected and known.issuperset(selected):
        agents = _called(translator, agents, selected)
    chosen = _wanted(None, settings, translator, agents, named)
    return [
        Selection(
            translator.label(one, chosen),
            Elsewhere,
            placement="served",
            wiring=Wiring(names=translator.names(one), agent=one.implementation),
        )
        for one in chosen
    ]
