"""The listing, which needs no lm-eval."""

from gym_plugins.hosts.lm_eval_tasks.listing import tasks

MEAN = "aggregate_metric_list: [{metric: exact_match}]"


def test_only_what_can_run_is_listed(write, tmp_path):
    files = {
        "_base": "dataset_path: org/sums\nnum_fewshot: 5\ntag: all_sums\nprocess_docs: !function utils.load",
        "sums.yaml": "include: _base\ntask: sums",
        "choice.yaml": "task: choice\noutput_type: multiple_choice",
        "code.yaml": "task: code\nunsafe_code: true",
        "votes.yaml": "task: votes\nrepeats: 8",
        "bleu.yaml": "task: bleu\nmetric_list: [{metric: bleu}, {metric: own, aggregation: !function utils.total}]",
        "broken.yaml": "task: [",
        "mean.yaml": f"group: mean\ntask: [all_sums]\n{MEAN}",
        "mixed.yaml": f"group: mixed\ntask: [sums, {{task: choice}}]\n{MEAN}",
        "macro.yaml": "group: macro\ntask: [sums]\naggregate_metric_list: [{metric: a, weight_by_size: false}]",
    }
    write({f"lm_eval/tasks/some/{name}": text for name, text in files.items()})
    found = tasks(tmp_path)
    assert (set(found), found["sums"]) == ({"sums", "mean"}, "lm-eval's 5-shot task on org/sums")
