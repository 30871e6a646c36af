"""The grid of a sweep: each run's config overrides, seed and directory name."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence

from rmc_jax.errors import UsageError

PRESET_KEY = "config"  # Selects the preset, and is not a config key.
_MAX_RUNS = 100_000


@dataclasses.dataclass(frozen=True)
class Point:
  """One run.

  Attributes:
    name: its directory's name, which depends only on its keys, values and seed.
    keys: the config keys that vary.
    values: their values, as given on the command line.
    seed: its seed.
    flags: the flags that set the values and the seed.
  """

  name: str
  keys: tuple[str, ...]
  values: tuple[str, ...]
  seed: int
  flags: tuple[str, ...]


def parse_seeds(text: str) -> list[int]:
  """Parses a list of seeds and ranges, such as "0-4" or "0,3,7-9"."""
  seeds: list[int] = []
  for item in text.split(","):
    match = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", item)
    seed_range = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
    if not seed_range or seed_range[_MAX_RUNS:]:
      raise UsageError(f"--seeds must be like 0-4 or 0,3,7-9, got {text!r}")
    seeds += seed_range
  return list(dict.fromkeys(seeds))


def _parse_axis(arguments: Sequence[str]) -> tuple[list[str], list[tuple[str, ...]]]:
  """Returns the keys of one `--vary`, and the tuples of values that they take."""
  keys = [key.removeprefix(f"{PRESET_KEY}.") for key in arguments[0].split(",")]
  if len(arguments) < 2 or "=" in arguments[0]:
    raise UsageError(
      f"write --vary KEY VALUE VALUE..., not --vary {' '.join(arguments)}"
    )
  if (
    not keys[1:]
    and not arguments[2:]
    and re.fullmatch(r"[\w.+-]+(,[\w.+-]+)+", arguments[1])
  ):
    raise UsageError(f"separate the values of --vary {arguments[0]} with spaces")
  values = [
    tuple(value_text.split(",")) if keys[1:] else (value_text,)
    for value_text in arguments[1:]
  ]
  for value in values:
    if len(value) != len(keys):
      raise UsageError(
        f"--vary {arguments[0]} needs {len(keys)} values at a time, "
        f"got {','.join(value)!r}"
      )
  return keys, list(dict.fromkeys(values))


def _make_directory_name(keys: Sequence[str], values: Sequence[str], seed: int) -> str:
  labels = [key.rpartition(".")[2] for key in keys]
  labels = labels if len(set(labels)) == len(labels) else list(keys)
  name = "".join(f"{k}={v}," for k, v in zip(labels, values, strict=True))
  # Uppercase letters are replaced too, since a file system may be case-insensitive.
  safe_name = re.sub(r"[^a-z0-9_.,=+-]", "_", name)[:150]
  if safe_name != name or any("," in value for value in values):
    safe_name += f"{hashlib.sha256(ascii(values).encode()).hexdigest()[:8]},"
  return f"{safe_name}seed={seed}"


def make_point(keys: Sequence[str], values: Sequence[str], seed: int) -> Point:
  """Returns the run that sets each of `keys` to its entry of `values`."""
  flags = tuple(
    f"--config={value}" if key == PRESET_KEY else f"--config.{key}={value}"
    for key, value in [*zip(keys, values, strict=True), ("seed", seed)]
  )
  name = _make_directory_name(keys, values, seed)
  return Point(name, tuple(keys), tuple(values), seed, flags)


def recover_point(name: str, arguments: Sequence[str]) -> Point | None:
  """Returns the point of an earlier run, from its directory name and its arguments."""
  if not (seed := re.fullmatch(r"--config\.seed=([0-9]+)", arguments[-1])):
    return None
  for start in reversed(range(len(arguments))):
    flags = [flag.partition("=") for flag in arguments[start:-1]]
    keys = [key.removeprefix("--").removeprefix("config.") for key, _, _ in flags]
    point = make_point(keys, tuple(value for _, _, value in flags), int(seed[1]))
    if point.name == name:
      return point
  return None


def make_grid(
  axes: Sequence[Sequence[str]], seeds: Sequence[int], shared_flags: Sequence[str] = ()
) -> tuple[list[str], list[Point]]:
  """Returns the keys that vary, and the grid points ordered by seed.

  Args:
    axes: the arguments after each `--vary`.
    seeds: the seeds of every combination.
    shared_flags: the flags of every run, which must not set a key that varies.
  """
  parsed = [_parse_axis(arguments) for arguments in axes]
  keys = [key for names, _ in parsed for key in names]
  shared_keys = {re.sub(r"^--(no)?(config\.)?|=.*", "", flag) for flag in shared_flags}
  if "seed" in {*keys, *shared_keys}:
    raise UsageError("give a sweep's seeds with --seeds")
  for key in keys:
    if key in shared_keys:
      raise UsageError(f"{key} varies, but is also set for all runs")
    if keys.count(key) > 1:
      raise UsageError(f"--vary names {key} twice")
  points = []
  grid = itertools.product(*(values for _, values in parsed))
  for seed, axis_values in itertools.product(seeds, grid):
    points.append(make_point(keys, tuple(itertools.chain(*axis_values)), seed))
    if len(points) > _MAX_RUNS:
      raise UsageError(f"the grid has more than {_MAX_RUNS:,} runs")
  return keys, points
