"""Logging is batched, and its failures do not stop training."""

import threading

import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from rmc_jax.runs.directory import RunDir
from rmc_jax.train import log_writers
from tests.training import read_log, train, wait_until


def test_batch_writer_batches_items_and_retries_a_failed_batch(messages):
  batches = []

  def write_batch(batch):
    batches.append(batch)
    if len(batches) == 1:
      raise OSError("upload failed")

  writer = log_writers.BatchWriter("numbers", write_batch, interval=1000)
  writer.append(0)
  wait_until(lambda: messages)
  for number in range(1, 100):
    writer.append(number)
  writer.close()
  assert batches == [[0], list(range(100))]
  assert messages == ["Could not write numbers: OSError: upload failed"]


def test_encode_record_matches_tensorboardx(tmp_path):
  event = Event(step=3, file_version="brain.Event:2")
  writer = RecordWriter(str(tmp_path / "events"))
  writer.write(event.SerializeToString())
  writer.close()
  assert log_writers._encode_record(event) == (tmp_path / "events").read_bytes()


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_run_completes_when_tensorboard_fails(tmp_path, monkeypatch, messages, fault):
  append, release = RunDir.append, threading.Event()

  def append_with_fault(self, name, content):
    if name.startswith("tensorboard"):
      if fault == "hangs":
        release.wait()
      raise OSError("upload failed")
    append(self, name, content)

  monkeypatch.setattr(RunDir, "append", append_with_fault)
  monkeypatch.setattr(log_writers, "_FLUSH_TIMEOUT_SECONDS", 1)
  try:
    assert train(tmp_path)["step"] == 20
    assert any("Could not write TensorBoard" in message for message in messages)
  finally:
    release.set()
  assert [row["step"] for row in read_log(tmp_path)] == list(range(2, 21, 2))
