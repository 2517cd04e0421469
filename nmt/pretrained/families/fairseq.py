"""The config keys and tensor names that Marian, BART, mBART and M2M-100 have in common in transformers."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import PositiveInt

from nmt.config import Fraction
from nmt.pretrained.families.base import ACTIVATIONS, STACKS, EmbeddingNames, Family, MapsTo, WeightMapping

Activation = Annotated[
    Literal["relu", "gelu", "swish", "silu", "gelu_new", "gelu_pytorch_tanh"],
    MapsTo("stack.activation", values=ACTIVATIONS),
]
ScaleEmbedding = Annotated[bool, MapsTo("scale_embeddings")]
AttentionDropout = Annotated[Fraction, MapsTo("attention.dropout", training_only=True)]


class FairseqFamily(Family):
    embedding_names = EmbeddingNames(
        "model.shared.weight",
        "model.encoder.embed_tokens.weight",
        "model.decoder.embed_tokens.weight",
        "lm_head.weight",
    )
    output_bias_name: ClassVar[str | None] = "final_logits_bias"
    fixed_settings: ClassVar[dict[str, Any]] = {
        "stack.gated_feed_forward": False,
        "stack.feed_forward_bias": True,
        "stack.norm_type": "layer",
        "stack.norm_epsilon": 1e-5,
        "stack.embedding_norm": False,
        "attention.score": "scaled-dot",
        "attention.bias": True,
    }

    d_model: Annotated[PositiveInt, MapsTo("dim")] = 1024
    encoder_layers: Annotated[PositiveInt, MapsTo("encoder.layers")] = 12
    decoder_layers: Annotated[PositiveInt, MapsTo("decoder.layers")] = 12
    encoder_attention_heads: Annotated[PositiveInt, MapsTo("encoder.self_attention.heads")] = 16
    decoder_attention_heads: Annotated[
        PositiveInt, MapsTo("decoder.self_attention.heads", "decoder.attention.heads")
    ] = 16
    encoder_ffn_dim: Annotated[PositiveInt, MapsTo("encoder.feed_forward_dim")] = 4096
    decoder_ffn_dim: Annotated[PositiveInt, MapsTo("decoder.feed_forward_dim")] = 4096
    activation_function: Activation = "gelu"
    scale_embedding: ScaleEmbedding = False
    dropout: Annotated[Fraction, MapsTo("dropout", training_only=True)] = 0.1
    activation_dropout: Annotated[Fraction, MapsTo("stack.feed_forward_dropout", training_only=True)] = 0.0
    attention_dropout: AttentionDropout = 0.0
    max_position_embeddings: PositiveInt = 1024

    def get_max_positions(self) -> int:
        return self.max_position_embeddings

    def iterate_weight_mappings(self) -> Iterator[WeightMapping]:
        for nmt_module, huggingface_module in self._iterate_modules():
            for parameter in ("weight", "bias"):
                yield WeightMapping(f"{nmt_module}.{parameter}", f"model.{huggingface_module}.{parameter}")

    def _iterate_modules(self) -> Iterator[tuple[str, str]]:
        """Yield the name in nmt and the name in transformers of each linear layer and each norm."""
        for stack in STACKS:
            modules = {
                "feed_forward.expand": "fc1",
                "feed_forward.contract": "fc2",
                "feed_forward.residual.norm": "final_layer_norm",
            }
            blocks = {"self_attention.": "self_attn"} | ({"": "encoder_attn"} if stack == "decoder" else {})
            for prefix, block in blocks.items():
                for name, short_name in {"query": "q", "key": "k", "value": "v", "output": "out"}.items():
                    modules[f"{prefix}attention.{name}"] = f"{block}.{short_name}_proj"
                modules[f"{prefix}residual.norm"] = f"{block}_layer_norm"
            for layer in (f"{stack}.layers.{index}" for index in range(getattr(self, f"{stack}_layers"))):
                yield from ((f"{layer}.{nmt_name}", f"{layer}.{name}") for nmt_name, name in modules.items())
            if self.fixed_settings["stack.embedding_norm"]:
                yield f"{stack}.embedding_norm", f"{stack}.layernorm_embedding"
            if self.fixed_settings["stack.norm"] == "pre":
                yield f"{stack}.norm", f"{stack}.layer_norm"
