import pytest

from tests.launch.harness import LauncherHarness


@pytest.fixture
def harness(tmp_path):
  harness = LauncherHarness(tmp_path)
  yield harness
  harness.close()
  if harness.processes:
    print(harness.read_file("err"))  # Shown if the test failed.
