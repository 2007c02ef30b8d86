"""`gym list` and `gym search` with 100 plugins of five components installed, beside `python -c pass`.

A search is also timed with a cached index of 5,000 components, whose server has been stopped by then. The target is 10
times the bare interpreter or 0.4 s, whichever is more. Every plugin's code ends the process if it is imported. Exits
with 1 if a target is missed.
"""

import json
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

PLUGINS, COMPONENTS, INDEXED, ROUNDS = 100, 5, 5000, 15
AUDIT = ("tasks", "right_answers", "cheats", "false_accepts", "false_rejects", "crashes", "unchecked")
TOPICS = ("algebra", "chess", "cooking", "geography", "poetry", "chemistry", "weather", "routing", "accounting")


def install(site):
    """What pip leaves behind for each plugin."""
    for number in range(PLUGINS):
        package, info = site / f"gym_p{number}", site / f"gym_p{number}-1.0.dist-info"
        package.mkdir()
        info.mkdir()
        (package / "__init__.py").write_text("import os\nos._exit(99)\n")
        lines = ["environments:"]
        for part in range(COMPONENTS):
            topic = TOPICS[(number + part) % len(TOPICS)]
            lines += [
                f"  {topic}_{number}_{part}:",
                f"    target: gym_p{number}:Environment{part}",
                f"    description: Questions about {topic} at level {part}, graded by rule set{number}x{part}",
                "    domain: knowledge",
                f"    tags: [{topic}, level{part}]",
                "    data: tasks.jsonl",
            ]
        (package / "gym.yaml").write_text("\n".join(lines))
        readme = "A line of the plugin's README.\n" * 100
        (info / "METADATA").write_text(f"Metadata-Version: 2.4\nName: gym-p{number}\nVersion: 1.0\n\n{readme}")
        (info / "entry_points.txt").write_text(f"[gym_core]\np{number} = gym_p{number}\n")


def write_catalogue(file):
    """Write a catalogue of 1,000 packages, each with its own words among those that all of them have."""
    words = random.Random(0)
    checks = {"checks": {"passed": 8, "failed": 0, "skipped": 0}, "audit": dict.fromkeys(AUDIT, 0), "tasks": 500}
    rows = []
    for number in range(INDEXED // COMPONENTS):
        components = []
        for part in range(COMPONENTS):
            topic = TOPICS[(number + part) % len(TOPICS)]
            own = " ".join("".join(words.choices(string.ascii_lowercase, k=words.randint(4, 10))) for _ in range(2))
            about = {"description": f"Questions about {topic} and {own}, graded by rules", "license": "MIT"}
            named = {"kind": "environments", "name": f"shared_{topic}_{number}_{part}", "domain": "knowledge"}
            components.append({**named, **about, "tags": [topic, f"level{part}"], **checks})
        rows.append({"file": f"gym_s{number}-1.0-py3-none-any.whl", "sha256": "0" * 64, "components": components})
    file.write_text(json.dumps({"format_version": 1, "packages": rows}))


def cache_index(gym, folder, variables):
    """Serve a catalogue until one search has read it, and return its URL."""
    write_catalogue(folder / "catalogue.json")
    with HTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/catalogue.json"
        subprocess.run([gym, "search", "chess", "--index", url], env=variables, capture_output=True, check=True)
        server.shutdown()
    return url


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def main():
    gym = str(Path(sys.executable).with_name("gym"))
    with tempfile.TemporaryDirectory() as temporary:
        site, empty, served = (Path(temporary, name) for name in ("site", "empty", "served"))
        for folder in (site, empty, served):
            folder.mkdir()
        install(site)
        plain = os.environ | {"GYM_CACHE_DIR": f"{temporary}/cache"}
        many = plain | {"PYTHONPATH": str(site)}
        indexed = plain | {"GYM_CACHE_DIR": f"{temporary}/other-cache"}
        indexed["GYM_PLUGIN_INDEX"] = cache_index(gym, served, indexed)
        commands = {  # Each has its variables, and a text that its output must hold.
            "python -c pass": ([sys.executable, "-c", "pass"], plain, b""),
            "gym list": ([gym, "list"], many, b"_99_"),
            "gym list environments --json": ([gym, "list", "environments", "--json"], many, b"_99_"),
            "gym search chess": ([gym, "search", "chess"], many, b"chess_1_0"),
            "gym search geografy questons": ([gym, "search", "geografy", "questons"], many, b"geography_3_0"),
            "index: chess": ([gym, "search", "chess"], indexed, b"install shared_chess"),
            "index: geografy questons": ([gym, "search", "geografy", "questons"], indexed, b"install shared_geo"),
            "index: questions (all match)": ([gym, "search", "questions"], indexed, b"install shared_"),
        }
        times = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, (command, variables, expected) in commands.items():
                started = time.perf_counter()
                done = subprocess.run(command, cwd=empty, env=variables, capture_output=True, check=True)
                times[name].append(time.perf_counter() - started)
                assert expected in done.stdout and not done.stderr, (name, done.stderr)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    bare = medians["python -c pass"]
    target = max(10 * bare, 0.4)
    for name, seconds in medians.items():
        print(f"{name:<32} {seconds:.3f} s {seconds / bare:5.1f}x")
    print(f"target: {target:.3f} s")
    return max(medians.values()) > target


if __name__ == "__main__":
    sys.exit(main())
