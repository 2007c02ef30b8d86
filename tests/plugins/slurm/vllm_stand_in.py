"""Stands in for `vllm serve`. It takes its key and its `--middleware` as vLLM 0.36 does, and answers by a script."""

import asyncio
import importlib
import json
import os
import runpy
import signal
import socket
import sys

import uvicorn


def main(calls, scripted):
    with open(calls, "a") as file:  # noqa: PTH123
        print(json.dumps({"words": sys.argv[1:], "env": dict(os.environ)}), file=file)
    if "--headless" in sys.argv:
        signal.pause()
    script, key = runpy.run_path(scripted), os.environ.get("VLLM_API_KEY")
    builders = dict.fromkeys(("/v1/chat/completions", "/invocations"), script["chat_completion"])
    builders["/v1/responses"] = script["response"]

    async def answer(path, headers, body):
        if key and path.startswith("/v1") and headers.get(b"authorization") != f"Bearer {key}".encode():
            return 401, {"error": "Unauthorized"}
        if path in builders:
            await asyncio.sleep(float(os.environ.get("LATENCY", 0)))
            return 200, builders[path](json.loads(body), "[[CORRECT]]", 1)
        return 200 if path in ("/health", "/v1/models") else 404, {"data": [{"id": "scripted"}]}

    async def app(scope, receive, send):
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        status, reply = await answer(scope["path"], dict(scope["headers"]), b"".join(one["body"] for one in parts))
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(reply).encode()})

    flags = dict(zip(sys.argv, sys.argv[1:], strict=False))
    if "--middleware" in flags and "IGNORE_MIDDLEWARE" not in os.environ:
        module, name = flags["--middleware"].rsplit(".", 1)
        app = getattr(importlib.import_module(module), name)(app)
    hosts = {"127.0.0.1", *(value for name, value in os.environ.items() if name.startswith("GYM_ADDRESS_"))}
    sockets = [socket.create_server((host, int(flags["--port"]))) for host in hosts]
    uvicorn.Server(uvicorn.Config(app, lifespan="off", interface="asgi3")).run(sockets)
