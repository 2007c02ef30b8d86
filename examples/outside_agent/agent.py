"""An agent written with the OpenAI Agents SDK (pip install openai-agents). It imports nothing from gym-core.

gym eval run --environment calculator --agent command '+agent_options.command=python examples/outside_agent/agent.py'
"""

import asyncio
import json
import os
from pathlib import Path

from agents import Agent, RunConfig, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp

set_tracing_disabled(True)  # Or it sends every episode to OpenAI.


async def main():
    request = json.loads(Path(os.environ["GYM_REQUEST_FILE"]).read_text(encoding="utf-8"))
    address = {"url": os.environ["GYM_MCP_URL"], "headers": {"Authorization": f"Bearer {os.environ['GYM_MCP_TOKEN']}"}}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=None) as tools:
        # The SDK finds the model through OPENAI_BASE_URL and OPENAI_API_KEY. The run chooses it, and sets the limits.
        agent = Agent("solver", instructions=request.get("instructions"), model="policy", mcp_servers=[tools])
        settings = RunConfig(tool_not_found_behavior="return_error_to_model")
        await Runner.run(agent, request["input"], max_turns=None, run_config=settings)


asyncio.run(main())
