"""Consistent directory listings in Cloud Storage."""

import contextlib
from collections.abc import Iterator

from etils import epath
from etils.epath import backend
from fsspec import dircache

from rmc_jax.files import to_absolute_path


@contextlib.contextmanager
def disable_listing_cache(workdir: epath.PathLike) -> Iterator[None]:
  """While open, `epath` caches no listing of a `workdir` in Cloud Storage.

  TensorStore and other hosts write without gcsfs, whose cache would hide their files
  from this package and from Orbax.
  """
  path = to_absolute_path(workdir)
  if not path.startswith("gs://"):
    yield
    return
  filesystem = backend.fsspec_backend.fs(path)
  previous = filesystem.dircache
  filesystem.dircache = dircache.DirCache(listings_expiry_time=0)
  try:
    yield
  finally:
    previous.clear()
    filesystem.dircache = previous
