"""gs:// work directories, against an emulator on loopback."""

import os
import socket
import subprocess
import sys
from unittest import mock

import pytest
from etils import epath
from etils.epath import backend
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import HANDLERS, RequestHandler, create_server

from rmc_jax.errors import TrainingError, UsageError
from rmc_jax.runs.lease import Lease
from rmc_jax.runs.object_storage import disable_listing_cache
from tests.training import ROOT, start_process, wait_for_exit, wait_until


def test_lease_excludes_others_until_it_is_closed(tmp_path):
  file = epath.Path(tmp_path / "lease")
  with Lease(file, 0.01) as lease:
    first = file.read_text()
    wait_until(lambda: file.read_text() not in ("", first))
    with pytest.raises(UsageError, match="in use"), Lease(file, 0.5):
      pass
    lease.check()
  assert not file.exists()


@pytest.mark.parametrize("readings", [("other 1", ""), ("", "other 2")])
def test_lease_is_held_during_a_heartbeat_write(readings):
  file = mock.Mock(**{"read_text.side_effect": readings})
  with pytest.raises(UsageError, match="in use"), Lease(file, 0):
    pass
  file.write_text.assert_not_called()


def test_lease_expires_when_its_holder_stalls(tmp_path):
  file = epath.Path(tmp_path / "lease")
  with Lease(file, 0.01) as stalled:
    stalled._closing.set()
    stalled._thread.join()
    with Lease(file, 0.05), pytest.raises(TrainingError, match="acquired the lease"):
      stalled.check()


def test_disable_listing_cache_restores_the_file_system(monkeypatch):
  filesystem = mock.Mock(dircache=(cache := {"bucket": ["stale"]}))
  monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: filesystem)
  with disable_listing_cache("gs://bucket/run"):
    assert filesystem.dircache.listings_expiry_time == 0
  assert filesystem.dircache is cache
  assert not cache


@pytest.fixture
def emulator_environment(tmp_path, monkeypatch):
  """Variables that point every Google client at the emulator, and nowhere else."""
  original_download = objects.download

  def download(request, response, storage):
    """Adds a header of the real service that the emulator omits and Orbax needs."""
    original_download(request, response, storage)
    if response.status < 300:
      name = request.params["bucket_name"], request.params["object_id"]
      response["x-goog-generation"] = storage.get_file_obj(*name)["generation"]

  monkeypatch.setattr(objects, "download", download)
  for _, methods in HANDLERS:
    if methods.get("GET") is original_download:
      monkeypatch.setitem(methods, "GET", download)
  with socket.create_server(("127.0.0.1", 0)) as unused:
    port = unused.getsockname()[1]
  server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
  server.start()
  address = f"127.0.0.1:{port}"
  yield {
    "STORAGE_EMULATOR_HOST": f"http://{address}",
    "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
    "TENSORSTORE_GCS_BACKEND": "gcs",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
    "GOOGLE_APPLICATION_CREDENTIALS": "",
    "CLOUDSDK_CONFIG": tmp_path,
    "HOME": tmp_path,
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": address,
    "GCE_METADATA_ROOT": address,
    "GCE_METADATA_IP": address,
  }
  server.stop()


def run_script(script, variables, *arguments):
  environment = os.environ | {name: str(value) for name, value in variables.items()}
  command = [sys.executable, "-c", script, *arguments]
  subprocess.run(command, cwd=ROOT, env=environment, check=True)


COMPARE_RUNS = """
import sys
from rmc_jax.runs.directory import RunDir
from tests.training import assert_identical
assert_identical(*sys.argv[1:])
remote = RunDir(sys.argv[1])
assert [directory.name for directory in remote.checkpoints.iterdir()] == ["20"]
assert remote.read_result()["step"] == 20
assert (remote.path / "report.html").exists()
assert any((remote.path / "tensorboard").iterdir())
"""


@pytest.mark.slow
def test_main_locks_and_resumes_a_run_in_a_bucket(emulator_environment, tmp_path):
  flags = "--workdir=gs://bucket/my run", "--config.keep_checkpoints=1"
  stall = tmp_path / "stall"
  process = start_process(*flags, TOY_STALL_FILE=stall, **emulator_environment)
  wait_until(stall.exists, process)
  assert "in use by another run" in wait_for_exit(
    start_process(*flags, **emulator_environment), 2
  )
  process.kill()
  wait_for_exit(process, -9)
  assert "Resuming from step 5" in wait_for_exit(
    start_process(*flags, **emulator_environment)
  )
  wait_for_exit(start_process("--workdir", tmp_path / "local"))
  run_script(
    COMPARE_RUNS, emulator_environment, "gs://bucket/my run", tmp_path / "local"
  )


APPEND_ROWS = """
from rmc_jax.runs.directory import RunDir
from rmc_jax.train.log_writers import LogWriter
rundir = RunDir("gs://bucket/run")
rows = [{"step": step} for step in range(10_100)]
rundir.write_metrics(rows[:10_000])
writer = LogWriter(rundir, 10_000)
for row in rows[10_000:]:
  writer.append(row)
writer.close()
assert rundir.read_metrics() == rows
assert {file.name for file in rundir.path.iterdir()} == {"metrics.jsonl", "tensorboard"}
"""


@pytest.mark.slow
def test_log_writer_uploads_only_new_rows_in_batches(emulator_environment, monkeypatch):
  sizes, handle = [], RequestHandler.do_POST

  def record_size(self):
    sizes.append(int(self.headers.get("Content-Length", 0)))
    handle(self)

  monkeypatch.setattr(RequestHandler, "do_POST", record_size)
  run_script(APPEND_ROWS, emulator_environment)
  *batches, initial_log = sorted(sizes)
  assert initial_log > 100_000
  assert len(batches) < 20
  assert sum(batches) < 10_000
