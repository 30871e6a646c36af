# Checks that tpu.sh runs before it creates a TPU, which is billed from then on.
# shellcheck shell=bash disable=SC2154  # tpu.sh and common.sh set the variables.

# Archives the tracked files, and extracts them to see what the hosts will see.
create_archive() {
  git -C "$root" rev-parse --git-dir >/dev/null 2>&1 ||
    exit_with_usage_error "$root is not a git checkout; tpu.sh uploads tracked files"
  (cd "$root" && git ls-files -z | tar --null -T - -czf "$archive") ||
    exit_with_usage_error "cannot archive the tracked files; see 'git status'"
  mkdir "$source_directory"
  tar -xzf "$archive" -C "$source_directory"
}

check_setup_syntax() {
  bash -n -c "$setup" || exit_with_usage_error "--setup is not valid shell syntax"
}

# A module outside the archive is valid only if --setup or an existing TPU has it.
check_module() {
  local module=${program_arguments[1]} path
  path=${module//.//}
  [[ ! -f $source_directory/$path.py && ! -d $source_directory/$path ]] || return 0
  [[ ! -e $root/$path.py && ! -e $root/$path ]] ||
    exit_with_usage_error "git does not track the module $module; run 'git add' on it"
  [[ -n $setup$state && $module != experiments.* ]] ||
    exit_with_usage_error "the module $module is not in $root"
}

# Without --setup or a startup script, a new host has no files but the archive's.
check_data_path() {
  local path
  path=$(get_flag_value --config.data.path)
  [[ -n $path && $path != *://* && -z $setup ]] || return 0
  if [[ $path == [/~]* ]]; then
    [[ -z $mount && -z $state && ${extra_options[*]-} != *--metadata* ]] || return 0
  elif [[ -e $source_directory/$path || $path == ../* ]]; then
    return 0
  fi
  exit_with_usage_error "--config.data.path=$path will not exist on the hosts; give" \
    "the relative path of a tracked file, or download the data with --setup"
}

# Runs the experiment with --check_keys, if this machine has its dependencies.
check_experiment_flags() {
  local interpreter output exit_code config module=${program_arguments[1]}
  grep -qsE 'cli\.main|train\.cli' "$source_directory/${module//.//}.py" || return 0
  config=$(get_flag_value --config)
  if [[ $config =~ \.(py|json)(:.*)?$ && (-n $setup$mount || $config == *://*) ]]; then
    return 0 # Only the hosts may be able to read this file.
  fi
  for interpreter in "$python" "$root/.venv/bin/python" python3; do
    output=$(cd "$source_directory" &&
      "$interpreter" "${program_arguments[@]}" --check_keys 2>&1) && return 0
    exit_code=$?
    ((exit_code != 2)) || exit_with_usage_error "${output##*error: }"
  done
  log_message "the experiment's flags are unchecked, since it does not start here:" \
    "${output##*$'\n'}"
}

# Only a 404 is conclusive: the hosts' service account may have access that we lack.
check_bucket() {
  local workdir bucket output
  workdir=$(get_flag_value --workdir)
  [[ $workdir == gs://* ]] || return 0
  bucket=${workdir#gs://}
  bucket=gs://${bucket%%/*}
  output=$(gcloud storage buckets describe "$bucket" --quiet 2>&1) ||
    [[ $output != *"not found: 404"* ]] ||
    exit_with_usage_error "the bucket $bucket of --workdir does not exist"
}

# With several workers, `tpu-vm scp` fails unless ssh-agent holds gcloud's key
# (VerifyKeyInAgent in gcloud's tpu_vm/ssh.py). Sets `agent_pid` if it starts an agent.
load_ssh_key() {
  local key=$HOME/.ssh/google_compute_engine fingerprint identities exit_code=0
  if [[ ! -e $key && ! -e $key.pub ]]; then
    log_message "generating the SSH key $key, as gcloud would"
    (umask 077 && mkdir -p "$HOME/.ssh")
    ssh-keygen -q -t rsa -N '' -f "$key"
  fi
  fingerprint=$([[ -f $key && -f $key.pub ]] && ssh-keygen -lf "$key" | cut -d' ' -f2) ||
    exit_with_usage_error "the SSH key pair $key is incomplete or corrupt"
  identities=$(ssh-add -l 2>/dev/null) || exit_code=$?
  [[ $identities != *"$fingerprint"* ]] || return 0
  if ((exit_code == 2)); then # No agent is reachable.
    eval "$(ssh-agent -s)" >/dev/null
    # shellcheck disable=SC2034  # tpu.sh stops the agent.
    agent_pid=${SSH_AGENT_PID-}
  fi
  ssh-add "$key" || exit_with_usage_error "cannot add the SSH key to ssh-agent; run:" \
    "eval \"\$(ssh-agent)\" && $(quote_arguments ssh-add "$key")"
}

run_preflight_checks() {
  require_commands git tar ssh scp ssh-keygen ssh-add ssh-agent
  check_setup_syntax
  create_archive
  check_module
  check_data_path
  check_experiment_flags
  check_bucket
  load_ssh_key
}
