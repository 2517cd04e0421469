"""M2M-100 (Fan et al., 2021) and NLLB-200 (NLLB Team, 2022): pre-norm, with fairseq's sinusoids."""

from nmt.pretrained.families.base import STACKS
from nmt.pretrained.families.fairseq import Activation, AttentionDropout, FairseqFamily, ScaleEmbedding


class M2M100Family(FairseqFamily):
    model_type = "m2m_100"
    architecture = "M2M100ForConditionalGeneration"
    output_bias_name = None
    fixed_settings = FairseqFamily.fixed_settings | {
        "stack.norm": "pre",
        "stack.positions": "sinusoidal-fairseq",
        "output_bias": False,
    }
    ignored_tensors = tuple(f"model.{stack}.embed_positions.weights" for stack in STACKS)

    activation_function: Activation = "relu"
    scale_embedding: ScaleEmbedding = True
    attention_dropout: AttentionDropout = 0.1
