"""`gym eval health-check`."""

from pathlib import Path

from gym_core import jsonio
from gym_core.cli.parser import Call
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json
from gym_core.config.settings import HealthSettings
from gym_core.errors import GymError, UsageError
from gym_core.results.health import check_run
from gym_core.store.stored import StoredRun


def run(call: Call) -> int:
    settings = HealthSettings.among(call.keywords)
    file = Path(call.keywords.get("rollouts_file", "")).expanduser()
    folder = call.keywords.get("run", "") if file.name and "rollouts" not in call.keywords else call.stored_run()
    try:
        stored = StoredRun(folder / file)
        found = check_run(stored, settings)
    except GymError as error:
        raise UsageError(str(error)) from error  # NeMo Gym exits with 2 for any bad input here.
    files = stored._files
    if call.json:
        show_json(jsonio.loads(files.quality.read_bytes()))
        return 0
    total = found.healthy + found.unhealthy + found.unobserved
    lines = [
        f"{total:,} rollouts checked: {found.healthy:,} healthy, {found.unhealthy:,} unhealthy, "
        f"{found.unobserved:,} unobserved"
    ]
    if found.issues:
        lines += ["", format_table(("check", "findings"), [(name, f"{n:,}") for name, n in found.issues.items()]), ""]
    lines += [f"Over a limit: {reason}" for reason in found.over_limit]
    if found.unobserved:
        lines.append("An unobserved rollout does not record all that the checks need. Its verdict lists which.")
    if settings.health_check_ignored_checks:
        lines.append(f"Ignored: {', '.join(settings.health_check_ignored_checks)}")
    show("\n".join([*lines, f"  summary   {files.quality}", f"  verdicts  {files.verdicts}"]))
    return 0
