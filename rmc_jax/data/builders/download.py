"""Downloading WikiText. TFDS's downloader has no timeout, and retries for minutes."""

import hashlib
import http.client
import shutil
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tqdm

from rmc_jax.data.builders.wikitext import ADVICE, Wikitext
from rmc_jax.data.cache import create_once, get_cache_root
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_choice

_TIMEOUT = 30  # Seconds without data.


def hash_archive(directory: Path) -> str:
  with next(directory.iterdir()).open("rb") as file:
    return hashlib.file_digest(file, "sha256").hexdigest()


def hash_words(directory: Path) -> str:
  """Hashes the single-spaced lines of files that have no published checksum."""
  digest = hashlib.sha256()
  for chunks in Wikitext(directory).documents().values():
    for line in "".join(chunks).split("\n")[:-1]:
      digest.update(f"{' '.join(line.split())}\n".encode())
  return digest.hexdigest()


class Download(NamedTuple):
  """The URLs of a corpus, and the SHA-256 that `digest` must return for it."""

  urls: tuple[str, ...]
  digest: Callable[[Path], str]
  sha256: str


DOWNLOADS = {
  "wikitext-103": Download(
    ("https://wikitext.smerity.com/wikitext-103-v1.zip",),
    hash_archive,
    "242ba0f20b329cfdf1ccc61e9e9e5b59becf189db7f7a81cd2a0e2fc31539590",
  ),
  "wikitext-2": Download(
    tuple(
      "https://huggingface.co/datasets/Salesforce/wikitext/resolve/"
      "b08601e04326c79dfdd32d625aee71d232d685c3/"
      f"wikitext-2-v1/{split}-00000-of-00001.parquet"
      for split in ("train", "validation", "test")
    ),
    hash_words,
    "f2da0b763294d99607383b749f0c6e8f6ca0967fbf4f8c04cf44a797f1667966",
  ),
}


def _download_file(url: str, directory: Path) -> None:
  name = url.rpartition("/")[2]
  # The archive's host rejects Python's default User-Agent.
  request = urllib.request.Request(url, headers={"User-Agent": "rmc_jax"})
  with (
    urllib.request.urlopen(request, timeout=_TIMEOUT) as response,
    open(directory / name, "wb") as file,
    tqdm.tqdm.wrapattr(
      file, "write", response.length, desc=name, disable=None
    ) as tracked_file,
  ):
    shutil.copyfileobj(response, tracked_file)


def download_wikitext(name: str, cache_dir: str = "") -> Path:
  """Returns the directory of "wikitext-2" or "wikitext-103", downloading it once."""
  check_choice("data.download", name, DOWNLOADS)
  urls, digest, expected = DOWNLOADS[name]

  def write_files(staging_directory: Path) -> None:
    try:
      for url in urls:
        _download_file(url, staging_directory)
      if (actual := digest(staging_directory)) != expected:
        raise UsageError(f"its sha256 is {actual}, not {expected}")
    except (OSError, http.client.HTTPException, UsageError) as error:
      raise UsageError(f"could not download {url}: {error}. {ADVICE}") from None

  return create_once(
    get_cache_root(cache_dir) / "downloads" / name / expected[:16], write_files
  )
