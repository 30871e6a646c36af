# Functions that the launchers source. They use only bash 3.2, which macOS has.
# shellcheck shell=bash disable=SC2034  # The launchers read these variables.

python=${PYTHON:-python3}
restarts=20
grace=60
print=false

log_message() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

exit_with_usage_error() {
  log_message "$*"
  exit 2
}

# Prints the launcher's header comment and the common options.
print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  cat <<END
  --restarts=N     maximum number of restarts (default: 20)
  --grace=SECONDS  grace period in which a stopping process saves (default: 60)
  --print          print the commands without running them
  --help           print this message

EXPERIMENT is a name such as nth_farthest, or any dotted module. PYTHON names the
workers' interpreter (default: python3). See docs/clusters.md.
END
}

# parse_arguments "NAME..." "$@" sets the variable NAME from each --NAME=VALUE. It puts
# other options in `extra_options`, and Python's arguments in `program_arguments`.
parse_arguments() {
  local known_options=" restarts grace $1 " key module
  shift
  extra_options=()
  while [[ ${1-} == -* ]]; do
    key=${1%%=*}
    key=${key#--}
    if [[ $1 == --help || $1 == -h ]]; then
      print_usage
      exit 0
    elif [[ $1 == --print ]]; then
      print=true
    elif [[ $1 != --* ]]; then
      exit_with_usage_error "write $1 in its long form, as --NAME=VALUE"
    elif [[ $known_options != *" $key "* ]]; then
      extra_options+=("$1")
    elif [[ $1 == *=* ]]; then
      printf -v "$key" %s "${1#*=}"
    else
      exit_with_usage_error "write $1 as $1=VALUE"
    fi
    shift
  done
  module=${1-}
  [[ $module =~ ^[A-Za-z_][A-Za-z0-9_.]*$ ]] || exit_with_usage_error \
    "expected an experiment such as nth_farthest, got '$module'; see --help"
  [[ $module == *.* ]] || module=experiments.$module
  shift
  program_arguments=(-m "$module" "$@")
  require_integer restarts 0
  require_integer grace 1
}

# Prints the last value of the experiment's flag $1, given as $1=VALUE or $1 VALUE.
get_flag_value() {
  local argument previous='' value=''
  for argument in "${program_arguments[@]}"; do
    [[ $argument != "$1"=* ]] || value=${argument#*=}
    [[ $previous != "$1" ]] || value=$argument
    previous=$argument
  done
  printf %s "$value"
}

require_option() {
  [[ -n ${!1} ]] || exit_with_usage_error "--$1 is required; see --help"
}

require_integer() {
  [[ ${!1} =~ ^(0|[1-9][0-9]*)$ && ${!1} -ge $2 ]] ||
    exit_with_usage_error "--$1 must be an integer >= $2, got '${!1}'"
}

require_commands() {
  local required
  for required in "$@"; do
    command -v "$required" >/dev/null ||
      exit_with_usage_error "$required is required, but is not on the PATH"
  done
}

reject_unknown_options() {
  ((${#extra_options[@]} == 0)) ||
    exit_with_usage_error "unknown option ${extra_options[0]}; see --help"
}

# Rejects a --workdir that would be deleted with its host. $1 is a shared directory or
# empty, and $2 tells the user how to specify one.
require_persistent_workdir() {
  local workdir
  workdir=$(get_flag_value --workdir)
  [[ $workdir == gs://?* ]] ||
    [[ $1 == /* && $workdir/ == "${1%/}"/* && $workdir/ != */../* ]] ||
    exit_with_usage_error \
      "the experiment's --workdir must outlive the hosts: use gs://... or $2"
}

# Prints its arguments as one line that a shell parses back unchanged.
quote_arguments() {
  local argument separator='' quote="'" escaped_quote="'\"'\"'"
  for argument in "$@"; do
    if [[ -z $argument || $argument == *[!A-Za-z0-9_.,:/@%+=-]* ]]; then
      argument=$quote${argument//$quote/$escaped_quote}$quote
    fi
    printf '%s%s' "$separator" "$argument"
    separator=' '
  done
  echo
}

# Exit codes that are not retried: success, a training error, a usage error, an
# interpreter that cannot run or is missing, and Ctrl-C.
final_exit_codes='0 1 2 126 127 130'
is_final_exit_code() { [[ " $final_exit_codes " == *" $1 "* ]]; }

# Counts a restart after exit code $1, or exits with that code if --restarts is reached.
restart_count=0
count_restart() {
  if ((restart_count >= restarts)); then
    log_message "exit code $1; giving up after $restart_count restart(s)"
    exit "$1"
  fi
  restart_count=$((restart_count + 1))
  log_message "exit code $1; restart $restart_count of $restarts"
}
