"""The bound on a group's age, under any order of events."""

import random

import pytest

from gym_core.run.lag import LagWindow


@pytest.mark.parametrize("seed", range(10))
def test_no_group_is_too_old_or_lost_and_the_trainer_is_never_stuck(seed):
    dice = random.Random(seed)
    for _ in range(30):
        lag, size, read_ahead = dice.randrange(5), dice.randrange(1, 6), dice.randrange(3)
        window, playing, started, handed, dropped = LagWindow(lag, size), [], 0, [], 0
        while len(handed) < 60:
            step = len(handed) // size
            events = ["start"] * window.has_room + ["finish"] * bool(playing)
            events += ["announce"] * (step > window.version)
            # A trainer may read the next steps' groups before it announces its new weights.
            events += ["read"] * (window.next_version() is not None and step <= window.version + read_ahead)
            match dice.choice(events):
                case "start":
                    playing.append((started := started + 1, window.start()))
                case "finish":
                    group = playing.pop(dice.choice([-1, -1, dice.randrange(len(playing))]))
                    if dice.random() < 0.1:
                        window.drop(group[1])
                        dropped += 1
                    else:
                        window.finish(group[1], group)
                case "announce":
                    window.advance(window.version + 1)
                case "read":
                    handed.append(group := window.take(window.next_version()))
                    assert window.version <= step <= group[1] + lag
            assert all(window.version - version <= lag for _, version in playing)
        assert len(set(handed)) + dropped + len(playing) + len(window.take_all()) == started
