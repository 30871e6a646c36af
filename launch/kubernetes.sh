#!/usr/bin/env bash
# Submits an experiment as a Kubernetes Indexed Job, one process in each pod, with a
# headless Service through which they reach process 0. Needs Kubernetes 1.31 or later.
#
#   launch/kubernetes.sh [options] EXPERIMENT [its flags...]
#   launch/kubernetes.sh --name=nth --image=IMAGE --pods=4 --limits=nvidia.com/gpu=8 \
#     --claim=runs nth_farthest --config=paper --workdir=/mnt/shared/nth
#
#   --name=NAME      of the Job and the Service (required)
#   --image=IMAGE    an image in which rmc_jax is installed (required)
#   --pods=N         number of pods (default: 1)
#   --limits=K=V,... each pod's resources, such as google.com/tpu=4,memory=64Gi
#   --nodes=K=V,...  labels that the nodes must have
#   --claim=NAME     a ReadWriteMany volume claim, if --workdir is not gs://...
#   --mount=DIR      where the pods see that volume (default: /mnt/shared)
#   --account=NAME   the pods' service account (default: default)
#   --namespace=NAME (default: kubectl's)
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"

name='' image='' pods=1 limits='' nodes='' claim='' mount=/mnt/shared
account=default namespace='' port=8476
parse_arguments "name image pods limits nodes claim mount account namespace" "$@"
reject_unknown_options
require_option name
require_option image
require_integer pods 1
require_persistent_workdir "${claim:+$mount}" "--claim and a directory under $mount"
# A pod's host name is NAME-INDEX, which has to fit a DNS label.
[[ $name =~ ^[a-z]([a-z0-9-]{0,54}[a-z0-9])?$ ]] ||
  exit_with_usage_error \
    "--name must be up to 56 lowercase letters, digits and hyphens, got '$name'"
pairs_pattern='^([A-Za-z0-9./_-]+=[A-Za-z0-9._-]*(,|$))*$'
[[ $limits =~ $pairs_pattern && $nodes =~ $pairs_pattern ]] ||
  exit_with_usage_error "--limits and --nodes take KEY=VALUE,KEY=VALUE..."

to_json_string() {
  local i character text=''
  for ((i = 0; i < ${#1}; i++)); do
    character=${1:i:1}
    case $character in
      \" | \\) character=\\$character ;;
      [[:cntrl:]]) printf -v character '\\u%04x' "'$character" ;;
    esac
    text=$text$character
  done
  printf '"%s"' "$text"
}

to_json_object() {
  printf '{%s}' "$(sed -E 's/([^,=]+)=([^,]*)/"\1": "\2"/g' <<<"${1%,}")"
}

# The Job controller doubles its backoff for each failed pod, from 10 seconds to 10
# minutes, whatever the failure policy. The supervisor avoids that by restarting the
# trainer in its pod, so that only an evicted pod fails.
supervisor=$(<"$(dirname "$0")/supervisor.py")
command_json='' dollar='$'
for argument in "$python" -c "$supervisor" "$restarts" "$final_exit_codes" \
  "$python" -u "${program_arguments[@]}" --distributed=manual \
  "--coordinator=$name-0.$name:$port" "--num_processes=$pods"; do
  # Kubernetes expands $(NAME) in a command, and reads $$ as $.
  command_json+="$(to_json_string "${argument//$dollar/$dollar$dollar}"), "
done
volumes='' mounts=''
if [[ -n $claim ]]; then
  volumes='{"name": "shared", "persistentVolumeClaim": {"claimName": '
  volumes="$volumes$(to_json_string "$claim")}}"
  mounts="{\"name\": \"shared\", \"mountPath\": $(to_json_string "$mount")}"
fi
if [[ $limits != *google.com/tpu=* ]]; then
  # NCCL needs more shared memory than a container's default of 64 MiB.
  volumes+=${volumes:+, }'{"name": "shm", "emptyDir": {"medium": "Memory"}}'
  mounts+=${mounts:+, }'{"name": "shm", "mountPath": "/dev/shm"}'
fi
failure_codes=${final_exit_codes#0 }

# With backoffLimitPerIndex, a pod's backoff counts only the failures of its own index.
# The first rule that matches applies, so an evicted pod is replaced whatever its exit
# code.
print_manifest() {
  cat <<END
{"apiVersion": "v1", "kind": "List", "items": [
  {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "$name"}, "spec": {
    "clusterIP": "None",
    "publishNotReadyAddresses": true,
    "selector": {"batch.kubernetes.io/job-name": "$name"},
    "ports": [{"name": "coordinator", "port": $port}]
  }},
  {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "$name"}, "spec": {
    "completionMode": "Indexed",
    "completions": $pods,
    "parallelism": $pods,
    "backoffLimitPerIndex": $restarts,
    "maxFailedIndexes": 0,
    "podReplacementPolicy": "Failed",
    "podFailurePolicy": {"rules": [
      {"action": "Count",
       "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
      {"action": "FailJob",
       "onExitCodes": {"operator": "In", "values": [${failure_codes// /, }]}}
    ]},
    "template": {"spec": {
      "subdomain": "$name",
      "restartPolicy": "Never",
      "terminationGracePeriodSeconds": $grace,
      "serviceAccountName": $(to_json_string "$account"),
      "nodeSelector": $(to_json_object "$nodes"),
      "volumes": [$volumes],
      "containers": [{
        "name": "trainer",
        "image": $(to_json_string "$image"),
        "command": [$command_json"--process_id=\$(INDEX)"],
        "env": [{"name": "INDEX", "valueFrom": {"fieldRef": {"fieldPath":
          "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}],
        "resources": {"limits": $(to_json_object "$limits")},
        "volumeMounts": [$mounts]
      }]
    }}
  }}
]}
END
}

kubectl=(kubectl ${namespace:+"--namespace=$namespace"})
if $print; then
  log_message "would pass this to: $(quote_arguments "${kubectl[@]}" create --filename=-)"
  print_manifest
  exit 0
fi
require_commands kubectl
resources=("job/$name" "service/$name")
delete_command=$(quote_arguments "${kubectl[@]}" delete "${resources[@]}")
existing=$("${kubectl[@]}" get "${resources[@]}" --ignore-not-found --output=name)
[[ -z $existing ]] ||
  exit_with_usage_error "the name $name is in use; choose another, or run: $delete_command"
print_manifest | "${kubectl[@]}" create --filename=-
log_message "to watch: $(quote_arguments "${kubectl[@]}" logs --follow "job/$name")"
log_message "to stop, or to clean up: $delete_command"
