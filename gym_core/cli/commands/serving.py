"""Serving environments."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import switch

COMMANDS = {
    "env start": Command(
        "gym_core.cli.env_start:start",
        "Serve environments, agents and the model over HTTP, with NeMo Gym's routes.",
        "gym env start --environment calculator --model-url http://localhost:8000/v1",
        (
            *flags.SELECTORS,
            *flags.MODEL,
            *flags.SERVICES,
            *flags.AGENT_TYPE,
            flags.PLACEMENT,
            flags.ENVIRONMENT_URL,
            switch("--mcp", "Also offer each environment's tools over MCP.", dest="expose_tools_over_mcp"),
            switch("--detach", "Return once they are ready, and leave them running."),
            flags.CONFIG,
            flags.SEARCH_DIR,
        ),
        settings=True,
        keys={"detach": "detach"},
    ),
    "env status": Command(
        "gym_core.cli.env_status:status",
        "List the running servers, ours or NeMo Gym's.",
        "gym env status +head_server.port=11000",
        (flags.JSON,),
        settings=True,
    ),
    "env stop": Command(
        "gym_core.cli.env_status:stop",
        "Stop the servers of gym env start.",
        "gym env stop",
        (switch("--all", "Stop them whatever their head port."),),
        settings=True,
        keys={"all": "all"},
    ),
    "env prefetch": Command(
        "gym_core.cli.env_start:prefetch",
        "Build the venvs that environments need, so that a later run needs no network.",
        "gym env prefetch --environment reasoning_gym --placement venv",
        (*flags.SELECTORS, *flags.AGENT_TYPE, flags.UNUSED_MODEL_TYPE, flags.PLACEMENT, flags.CONFIG, flags.SEARCH_DIR),
        settings=True,
    ),
}
