"""Finding content that is repeated across documents.

Text is reduced to its letters and digits, so that case, accents, punctuation and line
wrapping do not matter. Each shingle (a substring of fixed length) is hashed, and a
dense run of hashes that occur in a document of higher priority is a repeated passage.
Shingles are sampled by their content, which bounds the memory for a large corpus.
"""

import dataclasses
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rmc_jax.data.decoding import iterate_lines

# Lengths are in bytes of normalized text.
_SHINGLE_LENGTH = 64  # About 13 English words.
_MIN_PASSAGE_LENGTH = 2000  # Shorter repeats, such as quotations, are ordinary text.
_MAX_GAP = 256  # Between the matches of one passage, which allows for edits.
_MIN_PASSAGE_DENSITY, _MIN_SHORT_COPY_DENSITY = 0.2, 0.5  # Of shingles that match.
_MIN_COPY_COVERAGE = 0.9  # Of a document's length.
_MIN_SHINGLE_COUNT, _MAX_SHINGLE_COUNT = 2**16, 2**21  # Targets for a whole corpus.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_IGNORED_BYTES = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_IGNORED_CHARACTERS = re.compile(
  r"[\x80-\xbf\u0300-\u036f\u2000-\u206f\u3000-\u303f\ufeff]+"
)

type Span = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Fingerprint:
  """A summary of a document's normalized text.

  Attributes:
    length: the length of the text.
    digest: the hash of the whole text.
    hashes: those of the sampled shingles.
    offsets: where each sampled shingle starts.
  """

  length: int
  digest: bytes
  hashes: np.ndarray
  offsets: np.ndarray


def get_sampling_interval(total_bytes: int) -> int:
  """Returns the mean distance between sampled shingles for a corpus of this size."""
  min_interval = np.clip(total_bytes // _MIN_SHINGLE_COUNT, 1, 16)
  return int(np.clip(total_bytes // _MAX_SHINGLE_COUNT, min_interval, 1024))


def _normalize_text(text: str) -> bytes:
  if not text.isascii():
    text = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", text))
  return text.casefold().encode().translate(None, _IGNORED_BYTES)


def _hash_shingles(text: bytes, interval: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the hashes and offsets of about one in `interval` shingles."""
  words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
  anchors = words[: len(text) - _SHINGLE_LENGTH + 1] * _MULTIPLIER
  offsets = np.flatnonzero(anchors <= np.uint64((2**64 - 1) // interval))
  hashes = anchors[offsets]
  for shift in range(8, _SHINGLE_LENGTH, 8):
    hashes = (hashes ^ (hashes >> 32) ^ words[offsets + shift]) * _MULTIPLIER
  return hashes, offsets


def compute_fingerprint(chunks: Iterable[str], interval: int) -> Fingerprint:
  """Summarizes a document, sampling about one in `interval` shingles."""
  digest, length, overlap = hashlib.sha256(), 0, b""
  hashes, offsets = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
  for chunk in chunks:
    digest.update(normalized := _normalize_text(chunk))
    if len(text := overlap + normalized) >= _SHINGLE_LENGTH:
      chunk_hashes, chunk_offsets = _hash_shingles(text, interval)
      hashes.append(chunk_hashes)
      offsets.append(chunk_offsets + length - len(overlap))
    length, overlap = length + len(normalized), text[1 - _SHINGLE_LENGTH :]
  return Fingerprint(
    length, digest.digest(), np.concatenate(hashes), np.concatenate(offsets)
  )


def _find_passages(
  document: Fingerprint, is_match: np.ndarray, interval: int
) -> list[Span]:
  """Returns the repeated spans. That of a copy is the whole document."""
  indices = np.flatnonzero(is_match)
  if not len(indices):
    return []
  offsets, max_gap = document.offsets[indices], _MAX_GAP + 8 * interval
  breaks = np.flatnonzero(np.diff(offsets) > max_gap)
  first, last = np.append(0, breaks + 1), np.append(breaks, len(indices) - 1)
  starts, ends = offsets[first], offsets[last] + _SHINGLE_LENGTH
  densities = (last - first + 1) / (indices[last] - indices[first] + 1)
  coverage = (ends - starts + 2 * (interval - 1)).sum() / document.length
  is_short = document.length < _MIN_PASSAGE_LENGTH
  min_density = _MIN_SHORT_COPY_DENSITY if is_short else _MIN_PASSAGE_DENSITY
  is_passage = (ends - starts >= _MIN_PASSAGE_LENGTH) & (
    densities >= _MIN_PASSAGE_DENSITY
  )
  if coverage >= _MIN_COPY_COVERAGE and is_match.mean() >= min_density:
    # A new chapter in an otherwise repeated document is still read.
    gaps = np.append(starts, document.length) - np.append(0, ends)
    if gaps.max() < _MIN_PASSAGE_LENGTH + max_gap:
      return [(0, document.length)]
    is_passage[:] = True
  return list(zip(starts[is_passage].tolist(), ends[is_passage].tolist(), strict=True))


def find_repeated_spans(
  documents: Sequence[Fingerprint], interval: int
) -> list[list[Span]]:
  """Returns for each document the spans that occur in an earlier one.

  A copy or another edition of earlier text has the one span `(0, length)`.
  """
  hashes = np.concatenate([document.hashes for document in documents])
  _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
  first_occurrences = first_indices[inverse]
  spans, digests, start = [], set(), 0
  for document in documents:
    end = start + len(document.hashes)
    if document.length and document.digest in digests:
      spans.append([(0, document.length)])
    else:
      is_match = first_occurrences[start:end] < start
      spans.append(_find_passages(document, is_match, interval))
    digests.add(document.digest)
    start = end
  return spans


def remove_spans(chunks: Iterable[str], spans: Sequence[Span]) -> Iterator[str]:
  """Yields the lines whose midpoints lie outside `spans`, which are sorted."""
  offset, index = 0, 0
  for line in iterate_lines(chunks):
    length = len(_normalize_text(line))
    midpoint, offset = offset + length // 2, offset + length
    while index < len(spans) and spans[index][1] <= midpoint:
      index += 1
    if index == len(spans) or midpoint < spans[index][0]:
      yield line
