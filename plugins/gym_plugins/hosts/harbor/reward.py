"""The reward file that a task's tests leave."""

import json
from collections.abc import Collection

from gym_core import Verdict, Workspace
from gym_plugins.hosts.harbor.variables import hidden

FOLDER = "/logs/verifier"

_LARGEST = 1 << 16
_READ = f"""
for name in reward.json reward.txt; do
    if [ -f {FOLDER}/$name ]; then echo $name; exec cat {FOLDER}/$name; fi
done"""


class NoReward(Exception):
    """The tests did not come to a result."""


async def read_reward(workspace: Workspace, pass_env: Collection[str]) -> Verdict:
    done = await workspace.run(["sh", "-c", _READ], timeout=60, max_output_bytes=_LARGEST)
    name, _, content = hidden(done.stdout, pass_env).decode(errors="replace").partition("\n")
    if done.exit_code != 0:
        raise NoReward(f"the reward file cannot be read, or is larger than {_LARGEST >> 10} KB")
    if not name:
        raise NoReward(f"the tests wrote neither {FOLDER}/reward.json nor reward.txt")
    return parse_reward(name, content)


def parse_reward(name: str, content: str) -> Verdict:
    try:
        values = json.loads(content) if name == "reward.json" else {"reward": float(content)}
        if not isinstance(values, dict) or not all(isinstance(one, int | float) for one in values.values()):
            raise ValueError
        if "reward" in values or len(values) == 1:
            reward = values.get("reward", next(iter(values.values())))
            return Verdict(reward, components={key: one for key, one in values.items() if key != "reward"})
    except (ValueError, OverflowError, RecursionError):
        form = "an object of finite numbers" if name == "reward.json" else "one finite number"
        raise NoReward(f"{name} should hold {form}, not {content[:100]!r}") from None
    raise NoReward(f"{name} needs the key 'reward', or exactly one key; it holds {content[:100]!r}")
