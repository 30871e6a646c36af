"""Listing and opening files, also inside archives. Errors name the file."""

import contextlib
import dataclasses
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from pathlib import Path
from typing import IO, Literal

import fsspec.compression

from rmc_jax.data.formats import get_compression, get_format
from rmc_jax.errors import UsageError, format_path_hint

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__"}
_DECOMPRESSION_ERRORS = (
  EOFError,
  lzma.LZMAError,
  tarfile.TarError,
  zipfile.BadZipFile,
  zlib.error,
  zstd.ZstdError,
)
_MAX_ARCHIVE_DEPTH = 3
_MAX_LISTED_FILES = 20


@dataclasses.dataclass(frozen=True)
class ArchiveMember:
  """An extracted file that is named by its path inside the archive.

  Attributes:
    virtual_path: the archive's path followed by the member's name.
    extracted_path: the temporary file that holds the content.
  """

  virtual_path: Path
  extracted_path: Path

  def __str__(self) -> str:
    return str(self.virtual_path)

  @property
  def name(self) -> str:
    return self.virtual_path.name

  def open(self, mode: Literal["rb"]) -> IO[bytes]:
    return self.extracted_path.open(mode)

  def stat(self) -> os.stat_result:
    return self.extracted_path.stat()


type File = Path | ArchiveMember


def require_existing_path(path: str | os.PathLike[str], key: str = "data.path") -> Path:
  """Returns `path` as an absolute path. `key` names it if it does not exist."""
  absolute_path = Path(path).expanduser().absolute()
  if not absolute_path.exists():
    raise UsageError(
      f"{key}={str(path)!r} does not exist{format_path_hint(absolute_path)}"
    )
  return absolute_path


def list_files(path: Path) -> list[Path]:
  """Lists a file, or a directory tree in sorted order without hidden or OS files."""

  def walk_tree(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if not path.is_dir():
      yield path
    elif (real_path := path.resolve()) not in ancestors:  # Symlinks can form a cycle.
      for child in sorted(path.iterdir()):
        name = child.name.lower()
        if not (
          name.startswith((".", "~$")) or name.endswith("~") or name in _SYSTEM_FILES
        ):
          yield from walk_tree(child, ancestors | {real_path})

  return list(walk_tree(path, frozenset()))


def get_relative_name(file: File, root: Path) -> str:
  """Returns the path of `file` relative to `root`, or its name if it is `root`."""
  path = Path(str(file))
  return file.name if path == root else path.relative_to(root).as_posix()


def format_file_list(files: Sequence[File], root: Path) -> str:
  """Joins the files' relative names for a message, truncating a long list."""
  names = ", ".join(get_relative_name(file, root) for file in files[:_MAX_LISTED_FILES])
  omitted_count = len(files) - _MAX_LISTED_FILES
  return f"{names} and {omitted_count} more" if omitted_count > 0 else names


@contextlib.contextmanager
def _translate_corruption_errors(file: File) -> Iterator[None]:
  try:
    yield
  except (*_DECOMPRESSION_ERRORS, OSError) as error:
    # gzip and bz2 report invalid data as an OSError without an errno.
    if isinstance(error, OSError) and error.errno is not None:
      raise
    cause = str(error).partition("\n")[0].rstrip(":")
    raise UsageError(f"{file} is truncated or corrupt: {cause}") from None


@contextlib.contextmanager
def open_binary(file: File) -> Iterator[IO[bytes]]:
  """Opens a file, decompressing it as its suffix specifies."""
  decompress = fsspec.compression.compr[get_compression(file.name)]
  with (
    _translate_corruption_errors(file),
    file.open("rb") as compressed_stream,
    decompress(compressed_stream, mode="rb") as stream,
  ):
    yield stream


def _extract_archive(archive: File, output_directory: Path) -> None:
  with _translate_corruption_errors(archive), archive.open("rb") as stream:
    if get_format(archive.name) == "tar":
      with tarfile.open(fileobj=stream) as tar_file:
        tar_file.extractall(output_directory, filter="data")
      return
    try:
      zipfile.ZipFile(stream).extractall(output_directory)
    except RuntimeError as error:  # Encryption, or an unsupported compression method.
      raise UsageError(
        f"cannot extract the zip archive {archive}: {error}. Extract it manually, and "
        "use the extracted files"
      ) from None


def expand_archives(
  files: Iterable[File], temporary_directory: Path, depth: int = 0
) -> Iterator[File]:
  """Replaces each zip or tar archive by its members, extracted to a temporary path."""
  for file in files:
    if get_format(file.name) not in ("zip", "tar"):
      yield file
      continue
    if depth == _MAX_ARCHIVE_DEPTH:
      raise UsageError(f"{file} is nested in {depth} archives; extract it manually")
    directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    _extract_archive(file, directory)
    members = (
      ArchiveMember(Path(str(file), path.relative_to(directory)), path)
      for path in list_files(directory)
    )
    yield from expand_archives(members, temporary_directory, depth + 1)
