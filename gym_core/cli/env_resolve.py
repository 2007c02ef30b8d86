"""`gym env resolve`."""

import logging

import yaml

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json
from gym_core.config.check import key_problems
from gym_core.masking import is_like_a_key, leaves, masked
from gym_core.plan.configuration import gather

log = logging.getLogger(__name__)


def run(call: Call) -> int:
    composed, _ = gather(call.keywords)
    for _, problem in key_problems(composed):
        log.warning("%s", problem)
    options = [value for key, value in composed.values.items() if key.endswith("_options")]
    values = masked(composed.values, [one for _, one in leaves(options) if is_like_a_key(one)], guess=True)
    if call.json:
        show_json(values)
    else:
        show(yaml.safe_dump(values, sort_keys=False, allow_unicode=True).rstrip())
    return 0
