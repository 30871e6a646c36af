"""The smoke presets, as users run them."""

import gzip
import json

import pytest

from rmc_jax.runs.directory import RunDir
from tests.data.corpora import book, story, write
from tests.training import start_process, wait_for_exit, wait_until

pytestmark = pytest.mark.slow


def evaluate(workdir, *flags):
  output = wait_for_exit(start_process("evaluate", workdir, *flags, module="rmc_jax"))
  return json.loads(output.splitlines()[-1])


def test_nth_farthest_resumes_and_compares_distances(tmp_path):
  def run():
    flags = "--config=smoke", "--workdir", tmp_path
    return start_process(*flags, module="experiments.nth_farthest", devices=2)

  process = run()
  wait_until(RunDir(tmp_path).read_metrics, process)
  process.terminate()
  wait_for_exit(process, 143)
  assert "Resuming" in wait_for_exit(run())
  result = RunDir(tmp_path).read_result()
  assert result["accuracy"] > result["accuracy_without_comparing"] + 0.2
  assert evaluate(tmp_path)["accuracy"] == pytest.approx(result["accuracy"], abs=1e-3)


def test_lm_wikitext103_smoke_preset_scores_every_token(tmp_path, wikitext2):
  flags = "--config=smoke", "--workdir", tmp_path, "--config.data.path", wikitext2
  wait_for_exit(start_process(*flags, module="experiments.lm_wikitext103", devices=2))
  result = RunDir(tmp_path).read_result()
  assert result["tokens"] == 245_569
  assert result["perplexity"] < 2000
  assert RunDir(tmp_path).read_metrics()[-1]["valid/tokens"] == 217_646
  assert len((tmp_path / "vocabulary.txt").read_text("utf-8").splitlines()) == 33_278


PROSE = "The cat sat on the mat, and the dog did not.\n\n" * 120
CORPORA = {
  "lm_text": {"my text.txt": PROSE},
  "lm_gutenberg": {
    f"{n}.txt": book(n, PROSE.replace("\n\n", f"\n\nBook {n}.\n\n")) for n in range(3)
  },
  "lm_gigaword": {
    f"afp_eng/afp_eng_{month}.gz": gzip.compress(story(month, PROSE).encode())
    for month in (200901, 200902, 201001)
  },
}


@pytest.mark.parametrize(
  ("name", "tokens"),
  [*((name, "words") for name in CORPORA), ("lm_text", "characters")],
)
def test_language_experiments_learn_a_corpus_without_array_record(
  tmp_path, name, tokens
):
  absent = {"array_record.py": "raise ModuleNotFoundError"}  # As on macOS.
  environment = {"PYTHONPATH": write(tmp_path / "absent", absent)}
  corpus, run = write(tmp_path / "corpus", CORPORA[name]), tmp_path / "run"
  flags = "--config=smoke", f"--config.data.path={corpus}", f"--workdir={run}"
  flags += f"--config.data.tokens={tokens}", "--config.num_steps=100"
  wait_for_exit(start_process(*flags, module=f"experiments.{name}", **environment))
  flags = "--prompt=The cat sat on", "--temperature=0", "--length=30"
  text = wait_for_exit(
    start_process("sample", run, *flags, module="rmc_jax", **environment)
  )
  assert text.startswith("The cat sat on the mat, and the dog did not.")
