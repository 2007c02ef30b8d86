# The same in every job: starting steps, stopping in time, and deciding whether to go on.
set -u
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
declare -A services=()
ending='' driver=''
trap 'ending=timeout' USR1
trap 'ending=cancelled' TERM

say() { printf '%(%F %T)T %s\n' -1 "$*"; }

stored() { if [[ -f $GYM_OUTPUT/rollouts.jsonl ]]; then wc -c <"$GYM_OUTPUT/rollouts.jsonl"; fi; }

# begin STATE_FILE: take up the budgets where the last attempt left them, and find the nodes.
begin() {
  local place address
  state=$1 failures=0 seconds=0 stored_before=$(stored)
  if [[ -f $state ]]; then source "$state"; fi
  note started
  mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
  for place in "${!nodes[@]}"; do
    [[ $(scontrol show node "${nodes[place]}") =~ NodeAddr=([^[:space:]]+) ]]
    read -r address _ < <(getent ahostsv4 "${BASH_REMATCH[1]:-${nodes[place]}}")
    export "GYM_NODE_$place=${nodes[place]}" "GYM_ADDRESS_$place=$address"
  done
  export HEAD_NODE_IP=$GYM_ADDRESS_0
}

note() {
  printf 'format_version=1\nfailures=%d\nseconds=%d\noutcome=%s\n' "$failures" "$((seconds + SECONDS))" "$1" >"$state.new"
  mv "$state.new" "$state"
}

# launch NAME FUNCTION [SRUN_OPTION...]: the function's variables are filled in by the step, and so stay out of `ps`.
launch() {
  srun --overlap --nodes=1 --ntasks=1 --ntasks-per-node=1 --cpu-bind=none --export=ALL --unbuffered --job-name="$1" \
    "${@:3}" bash -c "$(declare -f "$2"); set -eo pipefail; $2" </dev/null >>"logs/$1-$job.log" 2>&1 &
}

start() {
  launch "$@"
  services[$1]=$!
}

random_hex() { od -An -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

# Whoever can reach a Ray cluster can run code on it. The token lives in the environment of this attempt alone.
guard_ray() {
  export RAY_AUTH_MODE=${RAY_AUTH_MODE:-token}
  export RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(random_hex 32)}
  export GYM_RAY_FOLDER=gym-$(random_hex 6)
}

# guard_models URL...: make a key for the model services, unless the job has one that is no placeholder.
guard_models() {
  local given=${VLLM_API_KEY-}
  if ((${#given} < 6)); then VLLM_API_KEY=$(random_hex 32) VLLM_BASE_URL=''; fi
  export VLLM_API_KEY GYM_SERVICE_API_KEY=$VLLM_API_KEY VLLM_BASE_URL="$* ${VLLM_BASE_URL-}"
}

# http_status HOST PORT PATH: prints 000 if there is no answer.
http_status() {
  curl --silent --globoff --noproxy '*' --max-time 10 --output /dev/null --write-out '%{http_code}' "http://$1:$2$3"
}

# answers HOST PORT [PATH]: vllm-router wants its key even for /health, but listens only once its servers are up.
answers() {
  if [[ ${3-} ]]; then
    [[ $(http_status "$@") == @(2??|3??|401) ]]
  else
    (exec 3<>"/dev/tcp/$1/$2") 2>/dev/null
  fi
}

# Another job's model on a shared node would pass the health check, and be evaluated in place of ours.
vacant() {
  if answers "$2" "$3"; then finish failed "Port $3 of $1 is taken. Give it another port, or ask for whole nodes."; fi
}

# await NAME SECONDS HOST PORT PATH
await() {
  local deadline=$((SECONDS + $2))
  until answers "${@:3}"; do
    keep_watch
    if ((SECONDS > deadline)); then finish failed "$1 was not healthy within $2 s. See logs/$1-$job.log."; fi
  done
  say "$1 is healthy."
}

# locked NAME HOST PORT: vLLM's own check does not cover this path, and the router answers it without asking a server.
locked() {
  local status
  until status=$(http_status "$2" "$3" /liveness); do keep_watch; done
  if [[ $status != 401 ]]; then
    finish refused "$1 answers without its key. To let any user of the cluster call it, set its allow_unauthenticated."
  fi
}

keep_watch() {
  local name
  if [[ $ending ]]; then finish "$ending" "Stopping: $ending."; fi
  for name in "${!services[@]}"; do
    kill -0 "${services[$name]}" 2>/dev/null || finish "${ending:-failed}" "$name has ended. See logs/$name-$job.log."
  done
  sleep 0.5
}

drive() {
  local status=0
  launch driver "$@"
  driver=$!
  while kill -0 "$driver" 2>/dev/null; do keep_watch; done
  wait "$driver" || status=$?
  driver=''
  case $status in
    0) finish finished 'Finished.' ;;
    2) finish refused "The driver refused its settings. See logs/driver-$job.log." ;;
    *) finish "${ending:-failed}" "The driver ended with status $status. See logs/driver-$job.log." ;;
  esac
}

# A SIGTERM to srun would kill the step outright, so Slurm is asked to deliver it.
stop_driver() {
  local step deadline=$((SECONDS + grace))
  step=$(squeue --noheader --steps --jobs="$job" --format='%i %j' | awk '$2 == "driver" { print $1 }')
  if [[ $step ]]; then scancel --signal=TERM "$step"; else kill "$driver"; fi
  while kill -0 "$driver" && ((SECONDS < deadline)); do sleep 0.2; done
} 2>/dev/null

# finish OUTCOME MESSAGE: Slurm ends the services along with the job.
finish() {
  local outcome=$1
  say "$2"
  if [[ $driver ]]; then stop_driver; fi
  # After scancel, a step may end before our own SIGTERM comes, and a requeue would bring the job back.
  if [[ $outcome != finished && $(squeue --noheader --jobs="$job" --format=%T) == @(COMPLETING|CANCELLED|PENDING) ]]; then
    outcome=cancelled
  fi
  if [[ $outcome == timeout && $(stored) -le ${stored_before:-0} ]]; then
    say 'Nothing was stored in this attempt, so it counts as a failure.'
    outcome=failed
  fi
  if [[ $outcome == failed ]]; then failures=$((failures + 1)); fi
  if [[ $outcome == @(failed|timeout) ]] && ((failures > max_retries || max_seconds && seconds + SECONDS >= max_seconds)); then
    say "The budget is spent: $failures failure(s), $((seconds + SECONDS)) s."
    outcome=exhausted
  fi
  note "$outcome"
  if [[ $outcome == @(failed|timeout) && $resumable == yes ]]; then
    say 'Going back into the queue, to resume.'
    scontrol requeue "$job"
  fi
  [[ $outcome == finished ]]
  exit
}
