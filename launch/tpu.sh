#!/usr/bin/env bash
# Installs this checkout's tracked files on every host of a Cloud TPU VM and runs an
# experiment there. It must keep running to restart the experiment after preemption.
# If the hosts' interpreter is missing or too old, it installs one with uv.
#
#   launch/tpu.sh [options] EXPERIMENT [its flags...]
#   launch/tpu.sh --name=rmc --zone=us-east5-b --accelerator-type=v6e-16 --spot \
#     --version=v2-alpha-tpuv6e nth_farthest --config=paper --workdir=gs://bucket/nth
#
#   --name=NAME      the TPU (required)
#   --zone=ZONE      its zone (required)
#   --project=ID     its project (default: gcloud's)
#   --setup=COMMAND  runs on every host before each installation
#   --mount=DIR      a directory that the hosts share, if --workdir is not gs://...
#   --OPTION=VALUE   any option of `gcloud compute tpus tpu-vm create`. With these, a
#                    missing TPU is created, and replaced when it is preempted
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source-path=SCRIPTDIR source=tpu_preflight.sh
source "$(dirname "$0")/tpu_preflight.sh"

name='' zone='' project='' setup='' mount='' labels=''
parse_arguments "name zone project setup mount labels" "$@"
require_option name
require_option zone
require_persistent_workdir "$mount" "a directory under --mount"
root=$(cd "$(dirname "$0")/.." && pwd)
launch_id=launch-$(date +%s)-$$
poll_interval=${RMC_TPU_PAUSE:-30}
[[ $poll_interval =~ ^[0-9]*\.?[0-9]+$ ]] ||
  exit_with_usage_error "RMC_TPU_PAUSE must be a number of seconds, got '$poll_interval'"
python_version=3.14 # requires-python in pyproject.toml.

# Scripts for the hosts. The trainer inherits the lock, so a held lock means a live run.
cd_script='mkdir -p ~/rmc_jax && cd ~/rmc_jax || exit 2'
lock_script='exec 9>lock
flock -n 9 || { echo "another run is using this TPU" >&2; exit 2; }'
stop_script="$cd_script
if [ -f $launch_id.pid ] && ! flock -n lock true; then
  pid=\$(cat $launch_id.pid); kill \$pid
  flock -w $grace lock true || { kill -KILL \$pid; flock -w $grace lock true; }
fi; rm -f $launch_id.pid"
# pip's --target needs neither root nor the venv module, which Ubuntu packages separately.
venv_script="is_supported() {
  \"\$1\" -c 'import sys; sys.exit(sys.version_info < (${python_version/./, }))'
} 2>/dev/null
if ! { is_supported venv/bin/python && [ -x venv/bin/pip ]; }; then
  rm -rf venv
  if ! { is_supported $(quote_arguments "$python") &&
    $(quote_arguments "$python") -m venv venv; }; then
    rm -rf venv tools; python3 -m pip install --quiet --target tools uv
    tools/bin/uv venv --quiet --seed --python $python_version venv
  fi
fi"
install_script="$stop_script; $lock_script; set -e
$setup
cd ~/rmc_jax; rm -rf source; mkdir source; tar -xzf ~/$launch_id.tgz -C source
rm ~/$launch_id.tgz
$venv_script
venv/bin/python -m pip install --quiet --editable './source[tpu]'"
# gcloud retries a command whose connection drops, so it first stops the old trainer.
# With tee -p, the trainer can still write, and therefore save, after a disconnection.
run_script="$stop_script; $lock_script; cd source
$(quote_arguments ../venv/bin/python -u "${program_arguments[@]}" --distributed=auto) \\
  > >(exec tee -p -a ../log 9>&-) 2>&1 &
cd ..; echo \$! >$launch_id.pid; [ ! -f $launch_id.canceled ] || kill \$!
wait \$!; status=\$?; rm -f $launch_id.pid; exit \$status"

run_tpu_command() {
  local arguments=(gcloud compute tpus tpu-vm "$@" "--zone=$zone" --quiet)
  [[ -z $project ]] || arguments+=("--project=$project")
  if $print; then quote_arguments "${arguments[@]}"; else "${arguments[@]}"; fi
}

run_on_hosts() { run_tpu_command ssh "$name" --worker=all "--command=$1"; }

log_delete_command() {
  log_message "a TPU costs money until you delete it:" \
    "$(print=true run_tpu_command delete "$name")"
}

create_tpu() {
  tpu_may_exist=true # A failed or interrupted request can still create it.
  $print || log_delete_command # SIGKILL would skip clean_up.
  run_tpu_command create "$name" "--labels=${labels:+$labels,}made-by=rmc-jax" \
    "${extra_options[@]}"
}

install_and_run() {
  run_tpu_command scp "$archive" "$name:$launch_id.tgz" --worker=all &&
    run_on_hosts "$install_script" && run_on_hosts "$run_script"
}

# Sets `state`, which is empty if there is no such TPU, and `creator`. Unlike
# `describe`, `list` distinguishes a missing TPU from a failed request.
get_tpu_state() {
  local rows
  rows=$(run_tpu_command list '--format=value(name.basename(),state,labels.made-by)') ||
    return
  read -r state creator <<<"$(awk -v n="$name" '$1 == n { print $2, $3 }' <<<"$rows")"
  [[ -z $state ]] || tpu_may_exist=true
}

# Waits until the TPU is ready. It deletes only a dead TPU that this script created.
ensure_tpu() {
  while get_tpu_state || return; [[ $state == *ING ]]; do sleep "$poll_interval"; done
  [[ $state != READY ]] || return 0
  ((${#extra_options[@]})) ||
    exit_with_usage_error "$name is ${state:-missing}, and no options describe a new one"
  case $state:$creator in
    :) ;;
    PREEMPTED:rmc-jax | TERMINATED:rmc-jax) run_tpu_command delete "$name" || return ;;
    *) exit_with_usage_error "$name is $state; start or delete it, then run this again" ;;
  esac
  create_tpu
}

cancel_run() {
  trap - HUP INT TERM
  if $has_started; then
    log_message "asking the hosts to save and stop"
    # The marker file stops a trainer whose command has not arrived yet.
    run_on_hosts "$cd_script; touch $launch_id.canceled; $stop_script" ||
      log_message "could not reach every host; the trainer may still be running"
    [[ -z $run_pid ]] || kill "$run_pid" 2>/dev/null || true
  fi
  exit "$1"
}

clean_up() {
  set +e
  ! $tpu_may_exist || log_delete_command
  [[ -z $agent_pid ]] || kill "$agent_pid"
  rm -rf "$temporary_directory"
}

if $print; then
  archive=CHECKOUT.tgz
  ((${#extra_options[@]} == 0)) || create_tpu
  install_and_run
  exit 0
fi

require_commands gcloud
temporary_directory=$(mktemp -d) agent_pid='' run_pid=''
tpu_may_exist=false has_started=false
archive=$temporary_directory/source.tgz source_directory=$temporary_directory/source
trap clean_up EXIT
trap 'cancel_run 129' HUP
trap 'cancel_run 130' INT
trap 'cancel_run 143' TERM
get_tpu_state # Also checks the credentials, --project and --zone.
run_preflight_checks
ensure_tpu # Not retried: an invalid option is more likely than a lack of capacity.
has_started=true
while true; do
  install_and_run & # In the background, because a trap waits for a foreground command.
  run_pid=$!
  wait "$run_pid" && exit 0 || status=$?
  run_pid=''
  # gcloud's own failures also exit with 1, so a code is final only on a healthy TPU.
  if is_final_exit_code "$status" && get_tpu_state && [[ $state == READY ]]; then
    exit "$status"
  fi
  until count_restart "$status" && sleep "$poll_interval" && ensure_tpu; do
    status=$?
  done
done
