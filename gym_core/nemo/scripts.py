"""NeMo Gym's older programs, `ng_X` and `nemo_gym_X`, and the `gym` commands that replace them."""

PREFIXES = ("ng_", "nemo_gym_")
REPLACEMENTS = {
    "aggregate_rollouts": "eval aggregate",
    "collect_rollouts": "eval run --no-serve",
    "delete_dataset_from_gitlab": "dataset rm",
    "dev_test": "dev test",
    "download_dataset_from_gitlab": "dataset download --storage gitlab",
    "download_dataset_from_hf": "dataset download",
    "dump_config": "env resolve",
    "e2e_collect_rollouts": "eval run",
    "gitlab_to_hf_dataset": "dataset migrate",
    "help": "--help",
    "init_resources_server": "env init",
    "list_benchmarks": "list benchmarks",
    "materialize_prompts": "dataset render",
    "pip_list": "env packages",
    "prepare_benchmark": "eval prepare",
    "prepare_data": "dataset collate",
    "reinstall": "dev reinstall",
    "reward_profile": "eval profile",
    "run": "env start",
    "status": "env status",
    "test": "env test",
    "test_all": "env test --all",
    "upload_dataset_to_gitlab": "dataset upload --storage gitlab",
    "upload_dataset_to_hf": "dataset upload",
    "validate": "env validate",
    "version": "--version",
}


def replacement(program: str) -> str:
    """Return the `gym` command that replaces a program, without the word `gym`."""
    prefix = next(prefix for prefix in PREFIXES if program.startswith(prefix))
    return REPLACEMENTS[program.removeprefix(prefix)]
