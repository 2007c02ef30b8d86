import threading

import pytest

from gym_core import GymError
from gym_core.nemo import RunHelper


def test_the_servers_run_until_they_are_shut_down(helper, model, capsys):
    running = helper(environment="calculator", policy_base_url=model.url)
    running.wait_for_spinup()
    running.poll()
    (first, _), *others = statuses = running.check_http_server_statuses([])
    assert [status for _, status in statuses] == ["success"] * 4
    assert running.check_http_server_statuses([first]) == others
    running.display_server_instance_info()
    assert capsys.readouterr().out.count(": http://127.0.0.1:") == 4
    (waiting := threading.Thread(target=running.run_forever, daemon=True)).start()
    waiting.join(0.1)
    assert waiting.is_alive()
    running.shutdown()
    waiting.join(30)
    assert not waiting.is_alive()
    assert {status for _, status in running.check_http_server_statuses([])} == {"connection_error"}


def test_a_dry_run_serves_nothing(helper):
    dry = helper(environment="calculator", dry_run=True)
    dry.wait_for_dry_run_spinup()
    assert {status for _, status in dry.check_http_server_statuses([])} == {"connection_error"}
    with pytest.raises(GymError, match=r"Call start\(\) first"):
        RunHelper().wait_for_dry_run_spinup()
