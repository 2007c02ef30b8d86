"""The tests that the other sandboxes pass, with Apptainer in their place."""

# ruff: noqa: F401, F811
import pytest

from tests.contracts.test_sandbox import (
    test_a_command_ends_with_what_it_started,
    test_a_command_gets_input_and_variables_and_reports_its_end,
    test_a_deadline_keeps_the_output_so_far,
    test_files_last_between_commands,
    test_output_is_cut_at_its_limit,
    test_what_a_program_does_is_a_result_even_with_its_input_unread,
)
from tests.plugins.harbor import test_services as services
from tests.plugins.harbor.conftest import _nothing_outside, make_task, play
from tests.plugins.harbor.test_examples import (
    test_code_that_the_tests_run_cannot_reward_itself,
    test_the_solutions_pass_and_doing_nothing_does_not,
)
from tests.plugins.harbor.test_services import (
    test_a_health_check_that_never_passes_is_a_failure,
    test_a_leftover_that_breaks_the_tests_scores_nothing,
    test_a_separate_verifier_gets_no_service,
    test_a_timeout_stops_only_the_foreground,
    test_the_agent_waits_for_the_health_check,
    test_the_agents_server_outlives_its_shell,
)
from tests.plugins.harbor.test_tools import (
    test_a_command_that_hangs_or_exits_costs_only_the_shell,
    test_files_are_written_and_edited_from_the_shells_folder,
    test_the_shell_lasts_and_survives_what_a_model_types,
)
from tests.plugins.harbor.test_verifier import (
    test_a_model_cannot_dodge_its_zero_by_breaking_the_tests,
    test_a_planted_reward_is_not_read,
    test_a_separate_verifier_gets_the_artifacts_and_no_more,
    test_json_wins_and_tests_get_their_user_and_variables,
    test_nor_by_wrecking_its_machine,
    test_the_agent_sees_neither_tests_nor_solution,
)

pytestmark = pytest.mark.full


@pytest.fixture
def sandbox(options):
    return {"sandbox": "apptainer", "sandbox_options": options}


def test_the_solutions_server_answers_the_tests(make_task, sandbox):
    services.test_the_solutions_server_answers_the_tests(make_task, sandbox)


def test_a_leftover_reaches_neither_the_tests_nor_the_reward(play):
    services.test_a_leftover_reaches_neither_the_tests_nor_the_reward(play)


def test_exposed_tests_see_the_agents_processes_as_in_harbor(play):
    services.test_exposed_tests_see_the_agents_processes_as_in_harbor(play)


@pytest.mark.parametrize("entrypoint", ['["sh", "start.sh"]', "python3 counter.py"])
def test_the_entrypoints_server_serves_the_agent_and_the_tests(play, entrypoint):
    services.test_the_entrypoints_server_serves_the_agent_and_the_tests(play, entrypoint)
