"""Runs lm-eval's own `simple_evaluate` on its own tasks, with local files for the hub. It runs on lm-eval's Python."""

import json
import sys
from pathlib import Path

import datasets
import lm_eval


def main(url, task, limit, data, field, output):
    load = datasets.load_dataset

    def load_local(path, name=None, **_):
        files = {split: file.replace("{name}", str(name)) for split, file in json.loads(data).items()}
        return load("json", data_files=files, field=field or None)

    datasets.load_dataset = load_local
    results = lm_eval.simple_evaluate(
        "local-chat-completions",
        {"model": "m", "base_url": f"{url}/chat/completions"},
        [task],
        limit=int(limit),
        apply_chat_template=True,
        torch_random_seed=None,
        bootstrap_iters=0,
    )
    scores = {}
    for name, samples in results["samples"].items():
        for one in samples:
            own = scores.setdefault(f"{name}/{one['doc_id']}", {})
            own |= {f"{metric},{one['filter']}": one[metric] for metric in one["metrics"]}
    Path(output).write_text(json.dumps({"scores": scores, "totals": results["results"][task]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
