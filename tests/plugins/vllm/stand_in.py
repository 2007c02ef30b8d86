"""Plays `vllm serve`: its flags, its key, its two routes, and a worker process that outlives a careless stop.

It notes how it was started in `started.json`. The model's name says how it behaves.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

parser = argparse.ArgumentParser()
for name in ("command", "model", "--config", "--uds"):
    parser.add_argument(name)
given = parser.parse_args()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": given.model}]})

    def do_POST(self):
        Path("request.json").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        if given.model == "dies":
            print("EngineDeadError", flush=True)
            os._exit(3)
        if given.model == "hangs":
            time.sleep(600)
        if given.model == "no-parser":
            self.answer({"error": {"message": "tool choice requires --enable-auto-tool-choice", "code": 400}})
            return
        self.answer({"choices": [{"message": {"content": "5"}, "finish_reason": "stop"}]})

    def address_string(self):
        return given.uds

    def answer(self, body):
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {os.environ['VLLM_API_KEY']}" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


worker = subprocess.Popen(["sleep", "600"], preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
variables = {name: one for name, one in os.environ.items() if name.startswith(("VLLM_", "DO_NOT", "HF_HOME"))}
started = {"pids": [os.getpid(), worker.pid], "options": Path(given.config).read_text(), "variables": variables}
started["mode"] = Path(given.uds).parent.stat().st_mode & 0o777
Path("starting.json").write_text(json.dumps(vars(given) | started))
Path("starting.json").rename("started.json")
if given.model == "too-big":
    sys.exit(f"CUDA out of memory. Key: {os.environ['VLLM_API_KEY']}")
time.sleep(600 if given.model == "slow" else 0.2)
ThreadingUnixStreamServer(given.uds, Handler).serve_forever()
