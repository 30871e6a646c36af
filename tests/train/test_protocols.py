import numpy as np
import pytest

from rmc_jax.errors import UsageError
from rmc_jax.export import export
from rmc_jax.trained import TrainedModel
from tests.toy import Toy, get_config


def make_model(task_class=Toy):
  config = get_config(model__width=4)
  params = {"hidden": np.ones((8, 4)), "out": np.ones(4)}
  return TrainedModel(task_class(config), params, config, 0, {})


def test_predict_needs_no_other_optional_method():
  np.testing.assert_allclose(make_model().predict([[0.125] * 8]), 4 * np.tanh(1), 1e-5)


def test_require_protocol_names_the_missing_methods(tmp_path):
  model = make_model()
  with pytest.raises(UsageError, match=r"toy has no sample$"):
    model.sample()
  with pytest.raises(UsageError, match="no first_state and no predict_step"):
    model.first_state(1)
  with pytest.raises(UsageError, match="no input_shape"):
    export(model, tmp_path)


def test_sample_distinguishes_an_unknown_option_from_an_error_in_the_task():
  class Sampling(Toy):
    def sample(self, params, *, length=1):
      return iter("a" * length)

  model = make_model(Sampling)
  assert list(model.sample(length=2)) == ["a", "a"]
  with pytest.raises(UsageError, match="unexpected keyword argument 'prompt'"):
    model.sample(prompt="")
  with pytest.raises(TypeError, match="can't multiply"):
    model.sample(length=None)
