"""The `data` section of a config."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nmt.config import Config, Fraction
from nmt.errors import UserError
from nmt.io.files import get_bundled_path
from nmt.text import check_encoding


def _validate_language(tag: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", tag):
        raise ValueError(f"should be a language tag such as en or zh-CN, but got {tag!r:.80}.")
    return tag


def _validate_encoding(label: str) -> str:
    try:
        return check_encoding(label)
    except UserError as error:
        raise ValueError(str(error)) from None


def _parse_columns(value: Any) -> tuple[int | str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    names = [str(item).strip() for item in items] if isinstance(items, list | tuple) else []
    columns = tuple(int(name) if re.fullmatch(r"-?\d+", name) else name for name in names)
    if len(columns) != 2 or columns[0] == columns[1] or "" in columns:
        raise ValueError(f"should be two different columns, as in [2, 1] or [en, de], but got {value!r:.80}.")
    if any(isinstance(column, int) and column < 1 for column in columns):
        raise ValueError(f"columns are numbered from 1, but got {value!r:.80}.")
    return columns


Language = Annotated[str, AfterValidator(_validate_language)]
Encoding = Annotated[str, AfterValidator(_validate_encoding)]
Columns = Annotated[tuple[int | str, int | str], BeforeValidator(_parse_columns)]
PathString = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)]


class CorpusConfig(Config):
    """The location and the options of one corpus."""

    path: PathString | None = None
    """The prefix of two line-aligned files, a single file, a dataset directory, or `hf:OWNER/NAME`."""
    source: PathString | None = None
    """A file of source sentences, one per line."""
    target: PathString | None = None
    """The file of target sentences, line-aligned with `source`."""
    dataset: PathString | None = None
    """The name or directory of a Hugging Face dataset."""
    subset: str | None = None
    """The dataset's configuration. Default: the one named after the language pair, or else the dataset's default."""
    split: str | None = None
    """The dataset's split. Default: train, validation or test, according to the `data` key."""
    columns: Columns | None = None
    """Overrides `data.columns` for this file, or names the two columns of this dataset."""
    documents: PathString | None = None
    """The document id of each pair: a file of ids for line-aligned files, or else a column."""
    weight: float = Field(default=1.0, gt=0, le=1000)
    """The expected occurrences of each training pair per epoch. Fractions are resampled in each epoch."""
    encoding: Encoding | None = None
    """Overrides `data.encoding` for these files."""
    include_unconfirmed: bool = False
    """Also read XLIFF targets that are drafts, rejected, or unapproved machine or translation memory suggestions."""

    @model_validator(mode="after")
    def _check_location_keys(self) -> Self:
        location_keys = {key for key in ("path", "source", "target", "dataset") if getattr(self, key)}
        if location_keys not in ({"path"}, {"source", "target"}, {"dataset"}):
            raise ValueError("set exactly one of `path`, `dataset`, or `source` and `target` together.")
        if (self.subset or self.split) and not self.dataset:
            raise ValueError("`subset` and `split` require `dataset`.")
        if self.columns and self.source:
            raise ValueError("`columns` requires `path` or `dataset`, and cannot be combined with `source`.")
        if self.documents and self.dataset:
            raise ValueError("`documents` cannot be combined with `dataset`. Remove `documents`.")
        return self


def _parse_location(value: Any) -> str | CorpusConfig:
    if isinstance(value, Mapping | CorpusConfig):
        return CorpusConfig.model_validate(value)
    if isinstance(value, str | PurePath) and str(value).strip():
        return str(value)
    raise ValueError(f"should be a path, hf:OWNER/NAME or a mapping, but got {value!r:.80}.")


def _parse_locations(value: Any) -> str | CorpusConfig | tuple[str | CorpusConfig, ...]:
    """Parse `value` as one or several locations. Union validation would report each error once per union member."""
    if isinstance(value, list | tuple) and value:
        return tuple(map(_parse_location, value))
    return _parse_location(value)


CorpusConfigs = Annotated[str | CorpusConfig | tuple[str | CorpusConfig, ...], BeforeValidator(_parse_locations)]


class CleaningConfig(Config):
    drop_duplicates: bool = True
    """Keep only the first occurrence of duplicate pairs."""
    length_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    """Drop a pair whose length ratio differs from its corpus's median by this factor and is a statistical outlier."""
    most_dropped: float = Field(default=0.1, ge=0, le=1)
    """Fail if `length_ratio` and `data.max_length` would drop more than this fraction of the pairs."""


class HeldOutConfig(Config):
    test: bool = True
    """Hold out a test set too, if neither `data.valid` nor `data.test` is set."""
    by: Literal["document", "sentence", "source"] = "document"
    """The group that is never split: a document (if there are ids), pairs with an equal source or target, or source."""


class DataConfig(Config):
    source_lang: Language
    """The source language, as written in file extensions and column names."""
    target_lang: Language
    """The target language."""
    train: CorpusConfigs
    """A prefix of two files, a file, a dataset directory, `hf:OWNER/NAME`, a mapping, or a list of these."""
    valid: CorpusConfigs | None = None
    """The validation set, in the same forms. By default it is held out from `train`."""
    test: CorpusConfigs | None = None
    """A test set to score when training ends, in the same forms."""
    replay: CorpusConfigs | None = None
    """The base model's data to mix in during fine-tuning, in the same forms. It is never held out."""
    replay_share: Annotated[Fraction, Field(gt=0)] = 0.25
    """The fraction of each epoch's pairs that is sampled from `replay`."""
    columns: Columns | None = None
    """A file's source and target columns, by 1-based index or by name. In TMX and XLIFF, two language tags."""
    encoding: Encoding = "utf-8"
    """The encoding of files that have no byte order mark."""
    source_folder: PathString | None = None
    """For image input: the base directory of the image paths. Default: the working directory."""
    max_length: int = Field(default=256, ge=1)
    """Training pairs with more tokens than this on either side are dropped."""
    cleaning: CleaningConfig | None = CleaningConfig()
    """With `none`, only blank and over-long training pairs are dropped."""
    held_out: HeldOutConfig = HeldOutConfig()

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        for key in ("valid", "test"):
            if any(location.weight != 1 for location in normalize_corpus_configs(getattr(self, key))):
                raise ValueError(f"`weight` is only supported in `train` and `replay`. Remove it from `{key}`.")
        return self


def normalize_corpus_configs(locations: CorpusConfigs | None) -> list[CorpusConfig]:
    """Return `locations` as a list in which each string is a `CorpusConfig` with that `path`."""
    items = locations if isinstance(locations, tuple) else (locations,)
    return [CorpusConfig(path=value) if isinstance(value, str) else value for value in items if value]


def get_sample_data_config() -> DataConfig:
    """Return the config of the synthetic English-German sample that ships with the package."""
    train, valid, test = (str(get_bundled_path("data") / split) for split in ("train", "valid", "test"))
    return DataConfig(source_lang="en", target_lang="de", train=train, valid=valid, test=test)
