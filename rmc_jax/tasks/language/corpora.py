"""Language modeling on each kind of corpus. TFDS is imported only to read one."""

import abc
from typing import Any, Self

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.data import Corpus, Vocabulary, prepare
from rmc_jax.errors import UsageError
from rmc_jax.tasks.language.task import LanguageModelling
from rmc_jax.validation import check_size


class _CorpusTask(LanguageModelling):
  """Language modeling on the corpus at `config.data.path`.

  Args:
    config: from `language_config`.
    workdir: a run to take the vocabulary from, without reading the corpus.
  """

  path_description: str  # What `data.path` must be.
  reconfigurable_keys = ("data.pipeline_version",)

  def __init__(self, config: ConfigDict, workdir: epath.Path | None = None) -> None:
    self._data = config.data
    super().__init__(config, self._read_corpus, workdir and Vocabulary.read(workdir))

  @classmethod
  def from_run(cls, config: ConfigDict, workdir: epath.Path) -> Self:
    return cls(config, workdir)

  def reconfigure(self, config: ConfigDict) -> None:
    """Reads the corpus again, since the tokens and the vocabulary may change."""
    _CorpusTask.__init__(self, config)

  @abc.abstractmethod
  def _create_builder(self, builders: Any, data: ConfigDict) -> Any:
    """Returns an instance of a class in the module `builders`."""

  def _require_path(self) -> str:
    if not self._data.path:
      raise UsageError(f"--config.data.path is required: {self.path_description}")
    return self._data.path

  def _read_corpus(self) -> Corpus:
    data = self._data
    if data.random_words:
      check_size("data.random_words", data.random_words, 2)
      if data.path:
        raise UsageError("set data.path or data.random_words, not both")
      return Corpus.random(data.random_words)
    from rmc_jax.data import builders

    return prepare(
      self._create_builder(builders, data),
      self.tokenizer,
      max_vocabulary=data.max_vocabulary,
      min_count=data.min_count,
      cache_dir=data.cache_dir,
    )


class WikiText(_CorpusTask):
  """WikiText from `data.path`, or without one the download `data.download`."""

  name = "lm_wikitext103"

  def _create_builder(self, builders: Any, data: ConfigDict) -> Any:
    path = data.path or builders.download_wikitext(data.download, data.cache_dir)
    return builders.Wikitext(path)


class Gutenberg(_CorpusTask):
  """A directory of Project Gutenberg books."""

  name, path_description = (
    "lm_gutenberg",
    "a directory of Project Gutenberg's .txt files",
  )

  def _create_builder(self, builders: Any, data: ConfigDict) -> Any:
    if data.pipeline_version == 1:
      return builders.GutenbergBooksV1(self._require_path())
    return builders.GutenbergBooks(self._require_path())


class GigaWord(_CorpusTask):
  """A licensed copy of English Gigaword."""

  name, path_description = "lm_gigaword", "your copy of LDC2011T07"

  def _create_builder(self, builders: Any, data: ConfigDict) -> Any:
    return builders.GigawordLdc(self._require_path())


class Text(_CorpusTask):
  """A user's text file, table, archive or directory."""

  name, path_description = "lm_text", "a text file or a directory"

  def _create_builder(self, builders: Any, data: ConfigDict) -> Any:
    if data.pipeline_version == 1:
      return builders.PlainTextV1(self._require_path(), data.encoding)
    keys = "text_column", "train_files", "valid_files", "test_files"
    options = {key: data[key] for key in keys if key in data}
    return builders.PlainText(self._require_path(), data.encoding, **options)
