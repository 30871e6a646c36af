import logging
import os
from pathlib import Path

import hypothesis
import jax
import pytest

# Tests of sharding choose among these; the rest use the first.
jax.config.update("jax_num_cpu_devices", 4)
# Otherwise most of the test time goes into optimizing programs that run once.
jax.config.update("jax_disable_most_optimizations", True)
# On a GPU, several processes share the card, and results are compared in full float32.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
if jax.default_backend() != "cpu":
  jax.config.update("jax_default_matmul_precision", "highest")

hypothesis.settings.register_profile(
  "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
  """Keeps the trainer, here and in child processes, out of the user's cache."""
  directory = str(tmp_path_factory.mktemp("compilation_cache"))
  os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
  jax.config.update("jax_compilation_cache_dir", directory)
  jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session", autouse=True)
def private_corpus_cache(tmp_path_factory):
  os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def messages(monkeypatch):
  """The messages that the package logs."""
  logged = []
  handler = logging.Handler()
  handler.emit = lambda record: logged.append(record.getMessage())
  package = logging.getLogger("rmc_jax")
  monkeypatch.setattr(package, "handlers", [handler])
  package.setLevel(logging.INFO)
  return logged


@pytest.fixture
def float64():
  with jax.enable_x64(True):
    yield


@pytest.fixture
def optimized_compilation():
  """For a test that spends more time in training than in compiling."""
  jax.config.update("jax_disable_most_optimizations", False)
  yield
  jax.config.update("jax_disable_most_optimizations", True)


def _require_corpus(name):
  default_root = Path(__file__).parents[2] / "shared" / "corpora"
  directory = Path(os.environ.get("RMC_CORPORA", default_root)) / name
  if not directory.is_dir():
    pytest.skip(f"{name} is absent; set RMC_CORPORA to its parent directory")
  return directory


@pytest.fixture(scope="session")
def wikitext2():
  return _require_corpus("wikitext-2")


@pytest.fixture(scope="session")
def gutenberg_books():
  return _require_corpus("gutenberg-books")


@pytest.fixture(scope="session")
def japanese_vowels():
  return _require_corpus("uea")


@pytest.fixture(scope="session")
def babi_archive():
  return _require_corpus("babi") / "babi-en-10k.tar.xz"


@pytest.fixture(scope="session", params=["nth", "text", "execute", "boxworld", "babi"])
def any_run(request, tmp_path_factory):
  from tests.tasks.trained import train_two_steps

  return train_two_steps(request.param, tmp_path_factory.mktemp(request.param))
