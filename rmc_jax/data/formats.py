"""File formats by suffix, and the errors for those that cannot be read."""

import os

_COMPRESSIONS = {  # The values are fsspec's codec names.
  ".gz": "gzip",
  ".bz2": "bz2",
  ".xz": "xz",
  ".lzma": "lzma",
  ".zst": "zstd",
  ".zstd": "zstd",
}
_SUPPORTED_FORMATS = {
  "text": ".txt .text .md",
  "jsonl": ".jsonl .ndjson .json",
  "csv": ".csv .tsv",
  "parquet": ".parquet .pq",
  "zip": ".zip",
  "tar": ".tar .tgz .tbz .tbz2 .txz .tzst",
}
_EXPORT = "Convert it to plain text (.txt)"
_MARKUP = f"{_EXPORT}, or rename it to .txt to model the markup itself"
_EXTRACT = "Extract it, and use the extracted files"
_TABLE = "Convert it to CSV, JSON Lines or Parquet with a 'text' column"
# Each format's suffixes and advice.
_UNSUPPORTED_FORMATS = {
  "RTF": (".rtf", _EXPORT),
  "PDF": (".pdf", _EXPORT),
  "PostScript": (".ps", _EXPORT),
  "Word": (".doc .docx", _EXPORT),
  "OpenDocument": (".odt .ods .odp", _EXPORT),
  "Pages": (".pages", _EXPORT),
  "PowerPoint": (".ppt .pptx", _EXPORT),
  "EPUB": (".epub", _EXPORT),
  "Kindle": (".mobi .azw .azw3", _EXPORT),
  "HTML": (".html .htm .xhtml .mhtml", _MARKUP),
  "XML": (".xml .fb2 .svg", _MARKUP),
  "Jupyter notebook": (".ipynb", _MARKUP),
  "Excel": (".xls .xlsx .xlsm", _TABLE),
  "Arrow": (".arrow .feather", _TABLE),
  "SQLite": (".sqlite .sqlite3 .db", _TABLE),
  "7z": (".7z", _EXTRACT),
  "RAR": (".rar", _EXTRACT),
  "LZ4": (".lz4", _EXTRACT),
  "image": (".jpg .jpeg .png .gif .webp .ico .heic .bmp .tif .tiff", _EXPORT),
  "audio or video": (".mp3 .mp4 .wav .mov .flac .ogg .m4a", _EXPORT),
  "binary": (".pyc .bin .npy .npz .pkl .pt .safetensors", _EXPORT),
}
_FORMATS_BY_SUFFIX = {
  suffix: name
  for name, suffixes in (
    _SUPPORTED_FORMATS | {name: row[0] for name, row in _UNSUPPORTED_FORMATS.items()}
  ).items()
  for suffix in suffixes.split()
}
# Magic numbers only select an error message. The suffix alone selects a reader.
_MAGIC_NUMBERS = {
  b"{\\rtf": ("RTF", _EXPORT),
  b"%PDF-": ("PDF", _EXPORT),
  b"\xd0\xcf\x11\xe0": ("Microsoft Office", _EXPORT),
  b"7z\xbc\xaf": ("7z", _EXTRACT),
  b"Rar!\x1a": ("RAR", _EXTRACT),
  b"PK\x03\x04": ("zip", "Rename it to .zip"),
  b"\x1f\x8b": ("gzip", "Append .gz to its name"),
  **{b"BZh%d1AY" % n: ("bzip2", "Append .bz2 to its name") for n in range(1, 10)},
  b"\xfd7zXZ": ("xz", "Append .xz to its name"),
  b"\x28\xb5\x2f\xfd": ("zstd", "Append .zst to its name"),
  b"PAR1\x15": ("Parquet", "Rename it to .parquet"),
}


def get_compression(name: str) -> str | None:
  """Returns the codec that the last suffix of a file name specifies, if any."""
  return _COMPRESSIONS.get(os.path.splitext(name)[1].lower())


def remove_compression_suffix(name: str) -> str:
  return os.path.splitext(name)[0] if get_compression(name) else name


def remove_format_suffixes(name: str) -> str:
  """Returns a file name without its compression suffix and known format suffix."""
  stem, suffix = os.path.splitext(remove_compression_suffix(name))
  return stem if suffix.lower() in _FORMATS_BY_SUFFIX else stem + suffix


def get_format(name: str) -> str:
  """Returns the format of a file name. An unknown suffix means "text"."""
  suffix = os.path.splitext(remove_compression_suffix(name))[1]
  return _FORMATS_BY_SUFFIX.get(suffix.lower(), "text")


def describe_unsupported_format(name: str, header: bytes = b"") -> str | None:
  """Returns why a file cannot be read and what to do, or None if it can be.

  Args:
    name: the file name.
    header: the file's first bytes, if it is about to be decoded as text.
  """
  if (format_name := get_format(name)) in _UNSUPPORTED_FORMATS:
    advice = _UNSUPPORTED_FORMATS[format_name][1]
    return f"has the unsupported format {format_name}. {advice}"
  for magic_number, (format_name, advice) in _MAGIC_NUMBERS.items():
    if header.startswith(magic_number):
      return f"is not plain text: its format is {format_name}. {advice}"
  return None
