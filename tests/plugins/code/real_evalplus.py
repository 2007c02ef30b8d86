"""Grades solutions with the package evalplus, on that package's Python: `real_evalplus.py SOLUTIONS RESULTS`."""

import json
import pickle
import sys
from pathlib import Path

from evalplus.data import get_human_eval_plus, get_mbpp_plus
from evalplus.eval import PASS, untrusted_check
from evalplus.eval._special_oracle import MBPP_OUTPUT_NOT_NONE_TASKS
from evalplus.gen.util import trusted_exec


def passes(task, code, part):
    name, inputs = task["entry_point"], task[part]
    dataset, reference = task["task_id"].partition("/")[0].lower(), task["prompt"] + task["canonical_solution"]
    expected, seconds = trusted_exec(reference, inputs, name, True, name in MBPP_OUTPUT_NOT_NONE_TASKS)
    return untrusted_check(dataset, code, inputs, name, expected, task["atol"], seconds, True, 3.0)[0] == PASS


tasks, verdicts = get_human_eval_plus() | get_mbpp_plus(), []
for task_id, code in json.loads(Path(sys.argv[1]).read_text()):
    base = passes(tasks[task_id], code, "base_input")
    verdicts.append((base, base and passes(tasks[task_id], code, "plus_input")))
inputs = {name: [list(one) for one in (*task["base_input"], *task["plus_input"])] for name, task in tasks.items()}
Path(sys.argv[2]).write_bytes(pickle.dumps((verdicts, inputs)))
