"""Plays the tasks whose ids are its arguments with BFCL's own handler and checker, and writes `verdicts.json`.

The checker's runner imports every vendor's client, so its few steps between the two are repeated here.
"""

import json
import sys
from pathlib import Path

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler
from bfcl_eval.utils import load_dataset_entry, load_ground_truth_entry

categories = {name.rpartition("_")[0] for name in sys.argv[1:]}
entries = {row["id"]: row for category in categories for row in load_dataset_entry(category)}
gold = {row["id"]: row["ground_truth"] for category in categories for row in load_ground_truth_entry(category)}
handler, verdicts = OpenAICompletionsHandler("model", 0, "model-FC", True), {}
for name in sys.argv[1:]:
    turns, _ = handler.inference(entries[name], include_input_log=False, exclude_state_log=True)
    if len(turns) < len(gold[name]):
        verdicts[name] = "force_terminated"
        continue
    decoded = [[handler.decode_execute(step, False) for step in steps if isinstance(step, list)] for steps in turns]
    verdict = multi_turn_checker(decoded, gold[name], entries[name], name.rpartition("_")[0], "model")
    verdicts[name] = None if verdict["valid"] else verdict["error_type"].removeprefix("multi_turn:")
Path("verdicts.json").write_text(json.dumps(verdicts))
