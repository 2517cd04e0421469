"""The declarations of a model family: a config mapping and a weight mapping, which import and export both use."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from nmt.config import Config

STACKS = "encoder", "decoder"
ATTENTION_KEYS = "encoder.self_attention", "decoder.self_attention", "decoder.attention"
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "swish": "swish",
    "silu": "swish",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
}
"""Maps transformers' names to nmt's. An export uses the first name of each activation."""


def expand_key(pattern: str) -> list[str]:
    """Return the dotted `ModelConfig` keys of `pattern`, whose prefix `stack.` or `attention.` matches every one."""
    prefix, _, key = pattern.partition(".")
    sections = {"stack": STACKS, "attention": ATTENTION_KEYS}.get(prefix)
    return [f"{section}.{key}" for section in sections] if sections else [pattern]


class MapsTo:
    """Annotates a field of a `Family` with the `ModelConfig` keys that take its value.

    patterns:      as in `expand_key`
    values:        maps the field's values to nmt's, if they differ
    training_only: the setting does not affect inference, so an export does not require its keys to be equal
    """

    def __init__(self, *patterns: str, values: Mapping[Any, Any] | None = None, training_only: bool = False) -> None:
        self.keys = [key for pattern in patterns for key in expand_key(pattern)]
        self.values, self.training_only = values or {}, training_only


class WeightMapping(NamedTuple):
    """One tensor's two names, and its invertible conversion."""

    nmt_name: str
    huggingface_name: str
    divisor: float = 1.0  # nmt stores the tensor divided by this value
    row_offset: int = 0  # the number of unused leading rows, which nmt omits
    interleaved_axis: int | None = None  # the axis whose two halves nmt interleaves

    def import_tensor(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in nmt's form. It may be modified in place."""
        if (axis := self.interleaved_axis) is not None:
            tensor = tensor.index_select(axis, build_deinterleave_indices(tensor.size(axis)).argsort())
        return tensor[self.row_offset :].div_(self.divisor)

    def export_tensor(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in transformers' form, without modifying it."""
        if (axis := self.interleaved_axis) is not None:
            tensor = tensor.index_select(axis, build_deinterleave_indices(tensor.size(axis)))
        if self.row_offset:
            tensor = torch.cat([tensor.new_zeros(self.row_offset, *tensor.shape[1:]), tensor])
        return tensor if self.divisor == 1 else tensor * self.divisor


def build_deinterleave_indices(dim: int) -> Tensor:
    return torch.cat([torch.arange(0, dim, 2), torch.arange(1, dim, 2)])


class EmbeddingNames(NamedTuple):
    """The names of the embedding tables in transformers. A file may store a tied table under any of its names."""

    shared: str
    source: str
    target: str
    output: str


class Family(Config):
    """The config.json of one family. Each field is a key of that file, with transformers' default and a `MapsTo`."""

    model_type: ClassVar[str]
    architecture: ClassVar[str]
    """The name of the model's class in transformers."""
    embedding_names: ClassVar[EmbeddingNames]
    output_bias_name: ClassVar[str | None] = None
    """The name of the (1, vocab_size) bias of the logits, if the family has one."""
    fixed_settings: ClassVar[dict[str, Any]]
    """The value of each `ModelConfig` key that no field maps to, keyed by patterns as in `expand_key`."""
    ignored_tensors: ClassVar[tuple[str, ...]] = ()
    """Tensors that some files store, and that do not affect the output."""

    tie_word_embeddings: bool = True

    @classmethod
    def normalize_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Return the contents of config.json, with the fields that transformers derives from other keys."""
        return config

    @classmethod
    def get_setting_mappings(cls) -> dict[str, MapsTo]:
        """Return the `MapsTo` of each field that has one."""
        return {
            name: annotation
            for name, field in cls.model_fields.items()
            for annotation in field.metadata
            if isinstance(annotation, MapsTo)
        }

    @classmethod
    def get_fixed_settings(cls) -> dict[str, Any]:
        """Return `fixed_settings`, keyed by dotted `ModelConfig` keys."""
        return {key: value for pattern, value in cls.fixed_settings.items() for key in expand_key(pattern)}

    def build_model_settings(self) -> dict[str, Any]:
        """Return the nested settings of the equivalent `ModelConfig`, except for `tie_embeddings`."""
        values = {f"{stack}.type": "transformer" for stack in STACKS} | self.get_fixed_settings()
        for name, mapping in self.get_setting_mappings().items():
            values |= dict.fromkeys(mapping.keys, mapping.values.get(value := getattr(self, name), value))
        settings: dict[str, Any] = {}
        for key, value in values.items():
            section, (*section_names, name) = settings, key.split(".")
            for section_name in section_names:
                section = section.setdefault(section_name, {})
            section[name] = value
        return settings

    def dump_config(self) -> dict[str, Any]:
        """Return the contents of config.json, except for the vocabulary size and the special ids."""
        identity = {"model_type": self.model_type, "architectures": [self.architecture], "is_encoder_decoder": True}
        return identity | self.model_dump(mode="json")

    def get_max_positions(self) -> int:
        """Return the number of positions that the model was built for."""
        raise NotImplementedError

    def get_embedding_mapping(self, index: int, name: str) -> WeightMapping:
        """Return the mapping of nmt's embedding table `index` to the table `name`."""
        return WeightMapping(f"embeddings.{index}", name)

    def iterate_weight_mappings(self) -> Iterator[WeightMapping]:
        """Yield the mapping of each tensor other than the embedding tables and the output bias."""
        raise NotImplementedError
