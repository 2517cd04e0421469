"""Marian (Junczys-Dowmunt et al., 2018), the architecture of OPUS-MT: post-norm, with sinusoids.

Marian's position encoding has all sines before all cosines, whereas nmt interleaves them. A Transformer is otherwise
invariant to the order of its hidden features, so every weight is permuted along its hidden axis to match.
"""

from collections.abc import Iterator

from nmt.pretrained.families.base import WeightMapping
from nmt.pretrained.families.fairseq import FairseqFamily


class MarianFamily(FairseqFamily):
    model_type = "marian"
    architecture = "MarianMTModel"
    fixed_settings = FairseqFamily.fixed_settings | {"stack.norm": "post", "stack.positions": "sinusoidal"}

    share_encoder_decoder_embeddings: bool = True

    def get_embedding_mapping(self, index: int, name: str) -> WeightMapping:
        return WeightMapping(f"embeddings.{index}", name, interleaved_axis=1)

    def iterate_weight_mappings(self) -> Iterator[WeightMapping]:
        for mapping in super().iterate_weight_mappings():
            *_, module, parameter = mapping.nmt_name.split(".")
            if module in ("query", "key", "value", "expand"):  # their input has the hidden features
                yield mapping._replace(interleaved_axis=1 if parameter == "weight" else None)
            else:
                yield mapping._replace(interleaved_axis=0)
