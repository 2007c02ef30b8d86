"""The environment of a worker on a Ray node. No Ray is started."""

import asyncio


def test_the_runs_key_is_not_paired_with_a_nodes_url(monkeypatch):
    from gym_plugins.executors.ray.executor import Relay

    monkeypatch.setenv("OPENAI_BASE_URL", "http://node.example/v1")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-of-the-node")
    code = "import os; print(*map(os.getenv, ['OPENAI_API_KEY', 'OPENAI_BASE_URL', 'ANTHROPIC_API_KEY']))"

    async def printed():
        relay, said = Relay(), b""
        await relay.start(["-c", code], {"OPENAI_API_KEY": "sk-of-the-run"})
        while chunk := await relay.receive():
            said += chunk
        await relay.close()
        return said.decode().split()

    assert asyncio.run(printed()) == ["sk-of-the-run", "None", "sk-of-the-node"]
