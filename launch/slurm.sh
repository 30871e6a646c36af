#!/usr/bin/env bash
# Submits an experiment as a Slurm job that saves and requeues itself when it is
# preempted or nears its time limit. Prints the job's ID.
#
#   launch/slurm.sh [options] EXPERIMENT [its flags...]
#   launch/slurm.sh --nodes=2 --gpus-per-node=8 --ntasks-per-node=8 --time=4:00:00 \
#     nth_farthest --config=paper --workdir=/shared/nth
#
# Request GPUs per node, and one task per GPU.
#
#   --OPTION=VALUE   any option of sbatch, in its long form
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"

parse_arguments "" "$@"

# The job's body, which runs on each start.
run_job() {
  local status=0
  restart_count=${SLURM_RESTART_COUNT:-0}
  if ((restart_count > restarts)); then # Slurm's own requeues count too.
    log_message "giving up after $restarts restart(s)"
    exit 1
  fi
  # If this shell died of SIGTERM, Slurm would kill the tasks while they save.
  trap : TERM
  # srun returns the highest exit code, so killing the rest at once would turn one
  # task's usage error into a crash. Since 22.05 it ignores sbatch's --cpus-per-task.
  srun --kill-on-bad-exit=0 "--wait=$grace" \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@" || status=$?
  is_final_exit_code "$status" && exit "$status"
  # In any other state Slurm is requeuing the job itself, or the user canceled it.
  case $(squeue --noheader "--jobs=$SLURM_JOB_ID" --format=%T) in
    RUNNING) count_restart "$status" && scontrol requeue "$SLURM_JOB_ID" ;;
  esac
  exit "$status"
}

# Slurm runs a copy of this script on a node, so it must be self-contained.
print_job_script() {
  echo '#!/usr/bin/env bash'
  declare -p restarts grace final_exit_codes
  declare -f log_message is_final_exit_code count_restart run_job
  quote_arguments run_job "$python" "${program_arguments[@]}" --distributed=slurm
}

sbatch_command=(sbatch --parsable --requeue --open-mode=append "--signal=TERM@$grace"
  "--job-name=${program_arguments[1]##*.}" ${extra_options[@]+"${extra_options[@]}"})
if $print; then
  printf '%s\n' "$(quote_arguments "${sbatch_command[@]}") <<'END_OF_JOB'" \
    "$(print_job_script)" END_OF_JOB
else
  print_job_script | "${sbatch_command[@]}"
fi
