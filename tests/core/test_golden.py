"""Agreement with the original implementation; see golden/README.md."""

import dataclasses
import json
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import rmc_jax as rmc
from tests.reference import assert_close, reference_step

CASES = sorted((Path(__file__).parent / "golden").glob("*.npz"))


def read_case(path, dtype=np.float64):
  arrays = dict(np.load(path))
  fields = json.loads(str(arrays.pop("config")))
  arrays = {name: value.astype(dtype) for name, value in arrays.items()}
  leading_rank = 3 if fields.pop("treat_input_as_matrix") else 2
  for name in ("inputs", "grad_inputs"):
    arrays[name] = arrays[name].reshape(*arrays[name].shape[:leading_rank], -1)
  for prefix in ("var/", "grad/"):
    arrays[prefix] = {k[len(prefix) :]: v for k, v in arrays.items() if prefix in k}
  return rmc.RMCConfig(**fields), arrays


def run_step_loop(params, config, memory, xs):
  memory, outputs = jax.lax.scan(
    lambda memory, x: rmc.step(params, config, memory, x), memory, xs.swapaxes(0, 1)
  )
  return memory, outputs.swapaxes(0, 1)


def run_cell(params, config, memory, xs):
  fields = dataclasses.asdict(config)
  del fields["learn_initial_memory"]
  layer = nn.RNN(rmc.RMCCell(**fields, input_rank=xs.ndim - 2), return_carry=True)
  return layer.apply({"params": {"cell": params}}, xs)


def run_layer(params, config, memory, xs):
  config = dataclasses.replace(config, remat=True)  # Covers rematerialized gradients.
  return rmc.RMC(config).apply({"params": params}, xs, memory)


def compute_grads(function, config, case):
  def compute_loss(params, xs):
    memory, outputs = function(params, config, case["initial_memory"], xs)
    return (outputs * case["cotangent"]).sum(), (memory, outputs)

  params = rmc.from_sonnet(case["var/"], config)
  return jax.jit(jax.grad(compute_loss, (0, 1), has_aux=True))(params, case["inputs"])


def test_golden_directory_has_all_cases():
  assert len(CASES) == 13


@pytest.mark.parametrize("function", [run_step_loop, rmc.unroll, run_cell, run_layer])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_outputs_and_gradients_match_sonnet(float64, path, function):
  config, case = read_case(path)
  grads, results = compute_grads(function, config, case)
  assert_close(results, (case["final_memory"], case["outputs"]))
  assert_close(grads, (rmc.from_sonnet(case["grad/"], config), case["grad_inputs"]))
  assert_close(
    rmc.initial_memory(config, (len(case["inputs"]),)), case["initial_memory"]
  )


def test_unroll_matches_sonnet_in_float32():
  config, case = read_case(CASES[0], np.float32)
  _, (_, outputs) = compute_grads(rmc.unroll, config, case)
  assert outputs.dtype == np.float32
  assert_close(outputs, case["outputs"], 5e-5)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_reference_step_matches_sonnet(float64, path):
  config, case = read_case(path)
  params = jax.device_get(rmc.from_sonnet(case["var/"], config))
  memory = case["initial_memory"][0]
  for x in map(np.atleast_2d, case["inputs"][0]):
    memory, _, _ = reference_step(params, config, memory, x, np.ones(len(x), bool))
  assert_close(memory, case["final_memory"][0])


def test_from_sonnet_accepts_any_scope_and_tensor_names():
  config, case = read_case(CASES[0])
  renamed = {f"model/{name}:0": value for name, value in case["var/"].items()}
  assert_close(
    rmc.from_sonnet(renamed, config), rmc.from_sonnet(case["var/"], config), 0
  )


@pytest.mark.parametrize(
  ("change", "message"),
  [
    ({"num_blocks": 3}, "missing.*layer_norm_6"),
    ({"gate_style": None}, "unexpected.*linear_3"),
    ({"head_size": 7}, r"attention_norm_0/bias has shape .*, expected"),
  ],
)
def test_from_sonnet_rejects_mismatched_config(change, message):
  config, case = read_case(CASES[0])
  with pytest.raises(ValueError, match=message):
    rmc.from_sonnet(case["var/"], dataclasses.replace(config, **change))
