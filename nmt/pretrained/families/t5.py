"""T5 (Raffel et al., 2020), T5 v1.1, FLAN-T5 and MADLAD-400 (Kudugunta et al., 2023).

The original T5 divides the logits by sqrt(dim). nmt stores its embeddings divided by sqrt(dim) instead, and multiplies
the input embeddings by it again with `scale_embeddings`.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from nmt.config import Fraction
from nmt.pretrained.families.base import EmbeddingNames, Family, MapsTo, WeightMapping
from nmt.pretrained.families.fairseq import Activation


class T5Family(Family):
    model_type = "t5"
    architecture = "T5ForConditionalGeneration"
    embedding_names = EmbeddingNames(
        "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
    )
    fixed_settings: ClassVar[dict[str, Any]] = {
        "stack.norm": "pre",
        "stack.norm_type": "rms",
        "stack.positions": "relative",
        "stack.embedding_norm": False,
        "stack.feed_forward_bias": False,
        "attention.score": "dot",
        "attention.bias": False,
        "output_bias": False,
    }
    ignored_tensors = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",)

    d_model: Annotated[PositiveInt, MapsTo("dim")] = 512
    d_kv: Annotated[PositiveInt, MapsTo("attention.head_dim")] = 64
    d_ff: Annotated[PositiveInt, MapsTo("stack.feed_forward_dim")] = 2048
    num_layers: Annotated[PositiveInt, MapsTo("encoder.layers")] = 6
    num_decoder_layers: Annotated[PositiveInt, MapsTo("decoder.layers")] = 6
    num_heads: Annotated[PositiveInt, MapsTo("attention.heads")] = 8
    relative_attention_num_buckets: Annotated[PositiveInt, MapsTo("stack.relative_buckets")] = 32
    relative_attention_max_distance: Annotated[PositiveInt, MapsTo("stack.relative_max_distance")] = 128
    layer_norm_epsilon: Annotated[PositiveFloat, MapsTo("stack.norm_epsilon")] = 1e-6
    dense_act_fn: Activation = "relu"
    is_gated_act: Annotated[bool, MapsTo("stack.gated_feed_forward")] = False
    scale_decoder_outputs: Annotated[bool, MapsTo("scale_embeddings")] = True
    dropout_rate: Annotated[
        Fraction, MapsTo("dropout", "stack.feed_forward_dropout", "attention.dropout", training_only=True)
    ] = 0.1
    n_positions: PositiveInt = 512

    @classmethod
    def normalize_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        projection = str(config.get("feed_forward_proj", "relu"))
        return {
            "num_decoder_layers": config.get("num_layers", 6),
            "dense_act_fn": "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-"),
            "is_gated_act": projection.startswith("gated-"),
            "scale_decoder_outputs": config.get("tie_word_embeddings") is not False,
        } | config

    def dump_config(self) -> dict[str, Any]:
        projection = "gated-" * self.is_gated_act + self.dense_act_fn
        return super().dump_config() | {"feed_forward_proj": projection.replace("gated-gelu_new", "gated-gelu")}

    def get_max_positions(self) -> int:
        return self.n_positions

    def get_embedding_mapping(self, index: int, name: str) -> WeightMapping:
        return WeightMapping(f"embeddings.{index}", name, self.d_model**0.5 if self.scale_decoder_outputs else 1.0)

    def iterate_weight_mappings(self) -> Iterator[WeightMapping]:
        for stack, layer_count in {"encoder": self.num_layers, "decoder": self.num_decoder_layers}.items():
            modules = {}
            blocks = {"self_attention.": "SelfAttention"} | ({"": "EncDecAttention"} if stack == "decoder" else {})
            for block_index, (prefix, block) in enumerate(blocks.items()):
                modules[f"{prefix}residual.norm"] = f"{block_index}.layer_norm"
                for name in ("query", "key", "value", "output"):
                    modules[f"{prefix}attention.{name}"] = f"{block_index}.{block}.{name[0]}"
            modules["feed_forward.residual.norm"] = f"{len(blocks)}.layer_norm"
            linears = {"expand": "wi_0", "expand_linear": "wi_1"} if self.is_gated_act else {"expand": "wi"}
            for nmt_name, name in (linears | {"contract": "wo"}).items():
                modules[f"feed_forward.{nmt_name}"] = f"{len(blocks)}.DenseReluDense.{name}"
            for index in range(layer_count):
                for nmt_name, name in modules.items():
                    yield WeightMapping(
                        f"{stack}.layers.{index}.{nmt_name}.weight", f"{stack}.block.{index}.layer.{name}.weight"
                    )
            yield WeightMapping(f"{stack}.norm.weight", f"{stack}.final_layer_norm.weight")
            yield WeightMapping(
                f"{stack}.position_bias.table", f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            )
