from rmc_jax.runs import metrics


def test_list_health_names_finds_what_make_row_stored():
  row = metrics.make_row(
    step=1,
    seconds=2,
    training={"learning_rate": 0, "loss": 3},
    learning_rate=0.1,
    health={"entropy": 0.5},
    validation={"loss": 4},
  )
  assert metrics.list_health_names(row) == ["entropy"]
  assert metrics.list_health_names({"step": 1, "loss": 3}) == []


def test_get_score_name_finds_what_make_result_stored():
  result = metrics.make_result({"loss": 3, "f1": 0.5}, "f1")
  assert metrics.get_score_name(result) == "f1"
