import json

import pytest

from tests.launch.harness import SPECIAL_CHARACTER_ARGS, WORKER

JOB_OPTIONS = ["--name=run", "--image=rmc:1", "--pods=2"]
EXPERIMENT = [WORKER, "--workdir=gs://b/run"]
POD_OPTIONS = [
  "--claim=runs",
  "--limits=google.com/tpu=4,memory=64Gi",
  "--nodes=cloud.google.com/gke-tpu-topology=2x4",
  "--account=trainer",
]


def get_manifest(harness, *options):
  assert harness.run("kubernetes", "--print", *JOB_OPTIONS, *options, *EXPERIMENT) == 0
  return json.loads(harness.read_file("out"))["items"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_kubernetes_passes_arguments_unchanged(harness, locale):
  harness.set_plan([0, 0])
  harness.env["LC_ALL"] = locale
  assert (
    harness.run(
      "kubernetes",
      *JOB_OPTIONS,
      "--namespace=lab",
      *EXPERIMENT,
      *SPECIAL_CHARACTER_ARGS,
    )
    == 0
  )
  for rank in range(2):
    assert harness.read_arguments(0, rank) == [
      EXPERIMENT[1],
      *SPECIAL_CHARACTER_ARGS,
      "--distributed=manual",
      "--coordinator=run-0.run:8476",
      "--num_processes=2",
      f"--process_id={rank}",
    ]
  assert [call[0] for call in harness.read_calls()] == ["--namespace=lab"] * 2


@pytest.mark.parametrize(
  ("plan", "evictions", "start_count", "condition", "delays"),
  [
    ([[143, 143], ["crash", 134]], [], 3, "Complete", []),
    ([[143, 143]] * 3, [], 3, "PodFailurePolicy", []),
    ([[1, 1]], [], 1, "PodFailurePolicy", []),
    ([[2, 2]], [], 1, "PodFailurePolicy", []),
    # One backoff for the whole Job, with both pods failing, would be 20 and 80 s.
    ([["train", 143], [143, "train"]], [0, 1], 3, "Complete", ["10", "10"]),
  ],
)
def test_kubernetes_restarts_trainers_and_replaces_only_evicted_pods(
  harness, plan, evictions, start_count, condition, delays
):
  harness.set_plan(*plan, [0, 0])
  (harness.directory / "evictions").write_text(json.dumps(evictions))
  (harness.directory / "delays").touch()
  assert harness.run("kubernetes", *JOB_OPTIONS, "--restarts=2", *EXPERIMENT) == 0
  assert (harness.count_starts(), harness.read_file("job")) == (start_count, condition)
  assert harness.read_file("delays").split() == delays
  assert harness.count_files("saved-*") == len(evictions)


@pytest.mark.parametrize("options", [[], ["--claim=runs"]])
def test_kubernetes_gives_gpu_pods_shared_memory(harness, options):
  _, job = get_manifest(harness, "--limits=nvidia.com/gpu=8", *options)
  pod = job["spec"]["template"]["spec"]
  mounts = {m["mountPath"]: m["name"] for m in pod["containers"][0]["volumeMounts"]}
  assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod[
    "volumes"
  ]
  assert len(mounts) == len(pod["volumes"]) == 1 + len(options)


def test_kubernetes_rejects_a_name_in_use(harness):
  (harness.directory / "job").touch()
  assert harness.run("kubernetes", *JOB_OPTIONS, *EXPERIMENT) == 2
  assert [call[0] for call in harness.read_calls()] == ["get"]


def test_kubernetes_applies_options_to_the_pods(harness):
  service, job = get_manifest(harness, *POD_OPTIONS)
  pod = job["spec"]["template"]["spec"]
  (container,), (volume,) = pod["containers"], pod["volumes"]
  assert pod["subdomain"] == service["metadata"]["name"]
  assert pod["serviceAccountName"] == "trainer"
  assert pod["nodeSelector"] == {"cloud.google.com/gke-tpu-topology": "2x4"}
  assert container["resources"]["limits"] == {"google.com/tpu": "4", "memory": "64Gi"}
  assert volume["persistentVolumeClaim"] == {"claimName": "runs"}
  assert container["volumeMounts"] == [
    {"name": volume["name"], "mountPath": "/mnt/shared"}
  ]


@pytest.mark.parametrize("options", [[], POD_OPTIONS])
def test_kubernetes_manifest_matches_the_api(harness, options):
  """The official client's models reject wrong types and drop unknown fields."""
  client = pytest.importorskip("kubernetes.client", reason="needs kubernetes>=37")
  for item in get_manifest(harness, *options):
    model = getattr(client, f"V1{item['kind']}").from_dict(item)
    assert client.ApiClient().sanitize_for_serialization(model) == item
