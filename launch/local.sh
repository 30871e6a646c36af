#!/usr/bin/env bash
# Runs an experiment as several processes on this machine, connected over loopback.
#
#   launch/local.sh [options] EXPERIMENT [its flags...]
#   launch/local.sh --processes=2 nth_farthest --workdir=runs/pair
#
#   --processes=N    number of processes (default: 2)
#   --gpus=N         GPUs per process (default: 0, which divides the visible NVIDIA
#                    GPUs equally)
#   --port=N         the coordinator's port (default: 0, which selects a free port)
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"

processes=2 gpus=0 port=0
parse_arguments "processes gpus port" "$@"
reject_unknown_options
require_integer processes 1
require_integer gpus 0
require_integer port 0

count_visible_gpus() {
  local count
  count=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU ') || true
  if [[ -z ${CUDA_VISIBLE_DEVICES+set} ]]; then
    echo "$count"
    return
  fi
  # CUDA reads indices or UUIDs up to the first invalid entry, such as -1.
  awk -v RS=, -v count="$count" '
    $1 ~ /^(GPU|MIG)-/ || ($1 ~ /^[0-9]+$/ && (!count || $1 < count)) { n++; next }
    { exit }
    END { print n + 0 }' <<<"$CUDA_VISIBLE_DEVICES"
}

can_use_gpus() {
  [[ ${JAX_PLATFORMS-} != cpu ]] && "$python" -c 'import jax_plugins' 2>/dev/null
}

# Sets `gpus` so that no two processes share a GPU: JAX preallocates 75% of each GPU
# that it sees, and NCCL rejects two ranks on one device.
assign_gpus() {
  local gpu_count required_count=$((processes * (gpus ? gpus : 1)))
  gpu_count=$(count_visible_gpus)
  ((gpu_count)) || return 0
  if ((gpu_count >= required_count)); then
    ((gpus)) || gpus=$((gpu_count / processes))
    ((gpus * processes == gpu_count)) ||
      log_message "assigning $((gpus * processes)) of $gpu_count GPUs, $gpus per process"
  elif ((gpus)) || can_use_gpus; then
    exit_with_usage_error "$processes process(es) need $required_count GPUs, but" \
      "$gpu_count are visible; lower --processes or --gpus, or set JAX_PLATFORMS=cpu"
  else
    export JAX_PLATFORMS=cpu
  fi
}

# Sets `worker_command` for process $1, whose coordinator is on port $2.
set_worker_command() {
  local gpu device_ids=''
  worker_command=("$python" "${program_arguments[@]}" --distributed=manual
    "--coordinator=127.0.0.1:$2" "--num_processes=$processes" "--process_id=$1")
  for ((gpu = $1 * gpus; gpu < ($1 + 1) * gpus; gpu++)); do device_ids+=,$gpu; done
  [[ -z $device_ids ]] || worker_command+=("--local_device_ids=${device_ids#,}")
}

find_free_port() {
  "$python" -c 'import socket
with socket.create_server(("127.0.0.1", 0)) as s: print(s.getsockname()[1])'
}

# Removes exited processes from `pids`. The first failure sets `status`, because it
# causes the later ones. Among simultaneous failures, the maximum exit code does.
reap_workers() {
  local id exit_code max_exit_code=0
  for ((id = 0; id < processes; id++)); do
    [[ -n ${pids[id]-} ]] || continue
    kill -0 "${pids[id]}" 2>/dev/null && continue
    wait "${pids[id]}" && exit_code=0 || exit_code=$?
    unset "pids[id]"
    ((exit_code < max_exit_code)) || max_exit_code=$exit_code
  done
  ((status)) || status=$max_exit_code
}

signal_workers() { kill "-$1" ${pids[@]+"${pids[@]}"} 2>/dev/null || true; }

# Runs all the processes once, and sets `status`.
run_workers() {
  local id coordinator_port=$port deadline=''
  ((coordinator_port)) || coordinator_port=$(find_free_port)
  status=0
  for ((id = 0; id < processes; id++)); do
    set_worker_command "$id" "$coordinator_port"
    "${worker_command[@]}" &
    pids[id]=$!
  done
  while reap_workers && ((${#pids[@]})); do
    if [[ -z $deadline ]] && ((status || cancel_status)); then
      signal_workers TERM
      deadline=$((SECONDS + grace))
      # A checkpoint needs every process, so a crash skips the grace period.
      is_final_exit_code "$status" || ((status == 143)) || deadline=0
    fi
    [[ -z $deadline ]] || ((SECONDS <= deadline)) || signal_workers KILL
    sleep 0.2 || true
  done
}

assign_gpus
if $print; then
  ((port)) || port=PORT
  for ((id = 0; id < processes; id++)); do
    set_worker_command "$id" "$port"
    quote_arguments "${worker_command[@]}"
  done
  exit 0
fi

pids=() cancel_status=0
trap cancel_status=129 HUP
trap cancel_status=130 INT
trap cancel_status=143 TERM
while ((!cancel_status)); do
  run_workers
  ((cancel_status)) && break
  is_final_exit_code "$status" && exit "$status"
  count_restart "$status"
done
exit "$cancel_status"
