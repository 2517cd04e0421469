"""BART (Lewis et al., 2020) and mBART-50 (Tang et al., 2020): learned positions, and a norm after the embeddings."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import PositiveInt

from nmt.models.positions import FAIRSEQ_POSITION_OFFSET
from nmt.pretrained.families.base import STACKS, MapsTo, WeightMapping
from nmt.pretrained.families.fairseq import FairseqFamily


class BartFamily(FairseqFamily):
    model_type = "bart"
    architecture = "BartForConditionalGeneration"
    fixed_settings = FairseqFamily.fixed_settings | {
        "stack.norm": "post",
        "stack.positions": "learned",
        "stack.embedding_norm": True,
    }
    ignored_tensors = "model.encoder.version", "model.decoder.version"

    max_position_embeddings: Annotated[PositiveInt, MapsTo("stack.max_positions")] = 1024

    def iterate_weight_mappings(self) -> Iterator[WeightMapping]:
        yield from super().iterate_weight_mappings()
        for stack in STACKS:
            yield WeightMapping(
                f"{stack}.positions.table.weight",
                f"model.{stack}.embed_positions.weight",
                divisor=self.d_model**0.5,  # `PositionalEncoding` multiplies its table by it
                row_offset=FAIRSEQ_POSITION_OFFSET,
            )


class MBartFamily(BartFamily):
    model_type = "mbart"
    architecture = "MBartForConditionalGeneration"
    fixed_settings = BartFamily.fixed_settings | {"stack.norm": "pre"}
