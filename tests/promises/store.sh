#!/usr/bin/env bash
# Usage: store.sh NAME, beside a Slurm and a package index. Stores a sample of every format in stored/NAME, for a release that changes one.
# A sample is never made again or edited: test_stored.py opens each as it is.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
target=$here/stored/$1
mkdir /tmp/sample && cd /tmp/sample
trap 'rm -rf /tmp/sample' EXIT
cp -r "$here/plugin" .
export GYM_CACHE_DIR=cache
run=(--environment echo --model-type parrot --num-repeats 2)

AWAY=1 gym eval run "${run[@]}" --output run || test $? = 1
UNGRADED=1 gym eval run "${run[@]}" --output ungraded || test $? = 1
gym eval export counter run
cp "$here/training_sample.py" . && python training_sample.py
gym eval run "${run[@]}" --shard 0/2 --output shard
gym eval prepare --benchmark echoes --source plugin/tasks.jsonl
gym dataset validate shelf://words/tasks.jsonl
gym dataset collate --environment echo --mode train_preparation --output-dir collated

mkdir -p repository/greet/{environment,tests}
echo 'Greet.' >repository/greet/instruction.md
echo 'schema_version = "1.4"' >repository/greet/task.toml
echo 'FROM debian' >repository/greet/environment/Dockerfile
echo 'echo 1 >/logs/verifier/reward.txt' >repository/greet/tests/test.sh
(cd repository && git init -q && git add . && git -c user.name=sample -c user.email=sample@example.org commit -qm Tasks)
gym dataset pull file:///tmp/sample/repository --name pulled

gym env init shared
gym env publish shared --index index

gym eval submit --output-path jobs -- "${run[@]}"
while squeue --noheader | grep -q .; do sleep 1; done
mv jobs/* job
sed -i -E 's/"(submitted_by|cluster)": ".*"/"\1": "sample"/' job/gym-job.json
sed -i "s|$(dirname "$(dirname "$here")")|/gym-core|g" {run,ungraded,tokens}/rollouts_failures.jsonl

rm -rf plugin shared training_sample.py repository jobs cache/{jobs,plugins} job/*/logs job/*/job.sh
find . -name '*.lock' -delete
mkdir -p "$target" && cp -r . "$target"
