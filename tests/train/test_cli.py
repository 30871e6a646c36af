import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax as rmc
from experiments.configs import nth_farthest
from rmc_jax.config.overrides import apply_overrides
from rmc_jax.config.records import diff_run_records, make_record
from rmc_jax.errors import UsageError
from rmc_jax.tasks import NthFarthest
from rmc_jax.tasks.cores import core_config
from rmc_jax.train import cli
from tests import toy
from tests.training import ROOT, assert_identical


@pytest.fixture(autouse=True)
def chdir_tmp_path(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)


def main(*flags):
  cli.main("toy", toy.Toy, toy.get_config, flags)


def test_apply_overrides_parses_the_type_of_each_key():
  config = nth_farthest.get_config()
  flags = """--config.num_steps=1e5 --config.optimizer.clip_norm 2 --config.seed=0
    --config.model.core=lstm --noconfig.model.rmc.slot_attention
    --config.sharding.shard_params --config.curriculum.stages=((3,2,1,0.5),)"""
  changed = apply_overrides(config, flags.split())
  assert changed == {
    "curriculum.stages": ((3, 2, 1, 0.5),),
    "model.core": "lstm",
    "model.rmc.slot_attention": False,
    "num_steps": 100_000,
    "optimizer.clip_norm": 2.0,
    "sharding.shard_params": True,
  }
  assert config.num_steps == 100_000
  assert config.model.rmc.slot_attention is False


@given(st.text())
def test_apply_overrides_keeps_strings_verbatim(text):
  config = toy.get_config()
  apply_overrides(config, [f"--config.data.path={text}"])
  assert config.data.path == text


@pytest.mark.parametrize(
  ("flag", "message"),
  [
    ("--config.num_step=5", "did you mean 'num_steps'"),
    ("--config.learning_rate=1", "did you mean 'optimizer.learning_rate'"),
    ("--num_steps=5", "did you mean --config.num_steps"),
    ("--work_dir=a", "did you mean --workdir"),
    ("smoke", "unexpected argument 'smoke'"),
    ("--config=smoek", "did you mean 'smoke'"),
    (f"--config={ROOT}/experiments/configs/nth_furthest.py:smoke", "nth_farthest.py?"),
    (f"--config={ROOT}/experiments/configs/lm_wikitext103.py", "another experiment's"),
    ("--config=absent.json", "absent.json"),
    ("--config.num_steps=1.5", "num_steps takes a value of type int, got '1.5'"),
    ("--config.model.rmc.mem_slots=1e6", "mem_slots must be at most 16384"),
    ("--config.model.rmc.num_blocks=1e6", "num_blocks must be at most 256"),
    ("--config.batch_size=1e9", "batch_size must be at most 16777216"),
    ("--config.steps_per_dispatch=1e9", "steps_per_dispatch must be at most"),
    ("--config.optimizer.decay_steps=1e12", "decay_steps must be at most"),
    ("--config.optimizer.restarts=(1,2)", "optimizer.restarts must be a tuple"),
    ("--config.seed", "needs a value"),
    ("--config.seed=-1", "seed must be an integer of at least 0, got -1"),
    ("--config.optimizer.learning_rate=nan", "learning_rate must be a finite number"),
    ("--config.optimizer.name=sgd", "'soap', got 'sgd'"),
    ("--config.optimizer.name=adam", "weight_decay"),
    ("--config.model.core=elman", "got 'elman'"),
    ("--config.model.rmc.gate_style=slot", "gate_style must be one of"),
    ("--config.curriculum.stages=(3,2)", "curriculum.stages must be"),
    ("--coordinator=a:1", "--coordinator needs --distributed"),
    ("--distributed=manual", "needs --coordinator"),
  ],
)
def test_main_prints_one_line_and_writes_nothing_for_an_invalid_flag(
  flag, message, capsys, tmp_path
):
  with pytest.raises(SystemExit) as exit_info:
    cli.main("nth_farthest", NthFarthest, nth_farthest.get_config, [flag])
  assert exit_info.value.code == 2
  (line,) = capsys.readouterr().err.splitlines()
  assert message in line
  assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
  ("key", "value", "message"),
  [
    ("config", [], "'config' must be of type dict"),
    ("data", None, "'data' must be of type dict"),
    ("format", "1", "'format' must be of type int"),
    ("task", ["x"], "'task' must be of type str"),
    ("config.optimizer", 5, "lacks optimizer.b1"),
    ("config.optimizer.momentum", 0.9, "unknown key 'optimizer.momentum'"),
    ("config.batch_size", "32", "batch_size must be of type int"),
    ("config.num_steps", None, "num_steps must be an integer"),
    ("config.model.rmc.mem_slots", 10**6, "mem_slots must be at most"),
    ("config.model.rmc.slots", 2, "slots"),
  ],
)
def test_load_and_main_reject_a_malformed_config_json(
  key, value, message, capsys, tmp_path
):
  record = make_record("nth_farthest", nth_farthest.get_config().to_dict(), {})
  *parents, name = key.split(".")
  functools.reduce(dict.get, parents, record)[name] = value
  (tmp_path / "config.json").write_text(json.dumps(record))
  with pytest.raises(UsageError, match=rf"config\.json.*{message}"):
    rmc.load(tmp_path)
  with pytest.raises(SystemExit) as exit_info:
    flags = ["--config=config.json"]
    cli.main("nth_farthest", NthFarthest, nth_farthest.get_config, flags)
  (line,) = capsys.readouterr().err.splitlines()
  assert exit_info.value.code == 2
  assert message in line


def test_main_names_default_directories_and_replays_a_stored_config(tmp_path, capfd):
  main()
  output = capfd.readouterr()
  assert "step 20/20: loss" in output.err
  assert "1 process(es), 4 cpu device(s)" in output.err
  assert "\r" not in output.err
  assert output.out.startswith("test: loss")
  main("--config.seed=1", f"--config={ROOT}/tests/toy.py:laptop")
  default, changed = sorted((tmp_path / "runs").iterdir())
  assert default.name == "toy-laptop"
  assert len(changed.name) == len("toy-laptop-") + 8
  results = [
    json.loads((run / "result.json").read_text()) for run in (default, changed)
  ]
  assert results[0]["loss"] != results[1]["loss"]
  main(f"--config={changed}/config.json", "--workdir=again")
  assert_identical("again", changed)


def test_diff_run_records_ignores_the_keys_of_unused_cores():
  def record(**changes):
    config = nth_farthest.get_config()
    config.model.update(changes)
    return make_record("nth_farthest", config.to_dict(), {})

  others = set(core_config()) - {"core", "compute_dtype", "rmc"}
  wider = {core: {"features": 7} for core in others}
  assert not diff_run_records(record(), record(**wider))
  assert diff_run_records(record(core="dnc"), record(core="dnc", **wider)) == [
    "model.dnc.features: stored=96, requested=7"
  ]


def test_main_help_lists_presets_and_config_keys(capsys):
  with pytest.raises(SystemExit):
    cli.main("nth_farthest", NthFarthest, nth_farthest.get_config, ["--help"])
  text = capsys.readouterr().out
  assert "smoke" in text
  assert "--config.model.rmc.mem_slots=8" in text
