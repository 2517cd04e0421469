"""Factories of tiny models. `MODEL_VARIANTS` covers each registered component, so that registering one tests it."""

from functools import reduce

import torch

from nmt.attention import SCORES, WINDOWS
from nmt.config import parse_config
from nmt.config.loading import expand_dotted_keys, list_presets, load_config_overrides
from nmt.config.merging import merge_configs
from nmt.models import DECODERS, ENCODERS, ModelConfig, Seq2Seq, TokenBatch
from nmt.models.base import is_sentence_encoder
from nmt.tokenization import SpecialIds

VOCAB_SIZE = 24
SPECIAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)
SUPPRESSED_IDS = [SPECIAL_IDS.pad, SPECIAL_IDS.unk, SPECIAL_IDS.bos]
CPU = torch.device("cpu")


def _load_model_settings(preset):
    return reduce(merge_configs, (layer.get("model", {}) for layer in load_config_overrides(preset)), {})


SENTENCE_PRESETS = [
    name for name in list_presets() if is_sentence_encoder(_load_model_settings(name)["encoder"]["type"])
]
"""The other encoders need side inputs. Their contract tests are in tests/models/test_structured_inputs.py."""


def set_in_both_stacks(**settings):
    """Return `settings` under both `encoder` and `decoder`, with dotted keys."""
    return {f"{side}.{key}": value for side in ("encoder", "decoder") for key, value in settings.items()}


def set_in_all_attentions(**settings):
    """Return `settings` for the self-attention of both stacks and for the cross-attention, with dotted keys."""
    return set_in_both_stacks(self_attention=settings) | {"decoder.attention": settings}


# The architectures of pretrained model families. Their position tables are small, so that short sentences exceed them.
FAMILY_SETTINGS = {
    "t5": {"tie_embeddings": "input", "scale_embeddings": False, "output_bias": False}
    | set_in_both_stacks(positions="relative", relative_buckets=8, relative_max_distance=12)
    | set_in_both_stacks(norm_type="rms", norm_epsilon=1e-6, feed_forward_bias=False)
    | set_in_both_stacks(gated_feed_forward=True, activation="gelu-tanh")
    | set_in_all_attentions(heads=3, head_dim=16, score="dot"),
    "nllb": {"output_bias": False}
    | set_in_both_stacks(positions="sinusoidal-fairseq")
    | set_in_all_attentions(bias=True),
    "bart": {"scale_embeddings": False}
    | set_in_both_stacks(positions="learned", max_positions=8, embedding_norm=True, norm="post", activation="gelu")
    | set_in_all_attentions(bias=True),
}


def _iterate_variants():
    """Yield `(name, (preset, changes))` for each variant. `changes` has dotted keys relative to `model`."""
    yield from ((name, (name, {})) for name in SENTENCE_PRESETS)
    for encoder in filter(is_sentence_encoder, ENCODERS):
        for decoder in DECODERS:
            yield f"{encoder}+{decoder}", ("transformer", {"encoder": encoder, "decoder": decoder})
    attention_variants = {f"score={name}": {"score": name} for name in SCORES}
    for name in sorted(set(WINDOWS) - {"nested"}):  # without characters, it equals the global window
        window_options = {"half_width": 1} if "half_width" in WINDOWS[name].Options.model_fields else {}
        attention_variants[f"window={name}"] = {"window": {"type": name, **window_options}}
    attention_variants |= {
        "grouped": {"heads": 4, "kv_heads": 2},
        "multi-query": {"heads": 4, "kv_heads": 1},
        "hops": {"hops": 2},
        "gated-hops": {"hops": 2, "hop_update": "gated"},
        "all-at-once": {"score": "per-feature", "window": {"type": "local-p", "half_width": 1}}
        | {"heads": 4, "kv_heads": 2, "hops": 2},
    }
    for name, component in attention_variants.items():
        yield f"luong {name}", ("luong-global", {"decoder.attention": component})
        keys = ["decoder.attention", "decoder.self_attention", "encoder.self_attention"]
        is_cross_attention_only = name == "window=attention-over-attention"
        yield (
            f"transformer {name}",
            ("transformer", dict.fromkeys(keys[:1] if is_cross_attention_only else keys, component)),
        )
    sides = ("encoder", "decoder")
    yield from {
        "luong none": ("luong-global", {"decoder.attention": "none"}),
        "luong no-feeding": ("luong-local-m", {"decoder.input_feeding": False}),
        "luong reversed": ("luong-local-m", {"encoder.reverse_source": True, "encoder.bidirectional": False}),
        "luong lstmn": ("luong-global", {f"{side}.cell": "lstmn" for side in sides}),
        "bahdanau deep": ("bahdanau", {"decoder.layers": 2, "decoder.cell": "lstm", "decoder.dim": 24}),
        "bahdanau heads": ("bahdanau", {"decoder.attention.heads": 2, "decoder.dim": 24}),
        "bahdanau pooling": ("bahdanau", {"pooling.slots": 6}),
        "transformer post-norm": ("transformer", {f"{side}.norm": "post" for side in sides}),
        "transformer learned": ("transformer", {f"{side}.positions": "learned" for side in sides}),
        "convs2s pointwise": ("convs2s", {"encoder.kernel": 1}),
        "transformer untied": ("transformer", {"tie_embeddings": False}),
        "transformer relative local": (
            "transformer",
            set_in_both_stacks(positions="relative", gated_feed_forward=True)
            | set_in_all_attentions(kv_heads=2, window={"type": "local-m", "half_width": 1}),
        ),
        "luong head-dim": ("luong-global", {"decoder.attention.head_dim": 48}),
    }.items()
    yield from ((f"transformer {family}", ("transformer", changes)) for family, changes in FAMILY_SETTINGS.items())


MODEL_VARIANTS = dict(_iterate_variants())


def build_tiny_model_settings(preset, changes=None, dim=16, layers=2):
    """Return the `model` settings of `preset` with `changes`, reduced to `dim` and (if not recurrent) `layers`."""
    settings = _load_model_settings(preset)
    for side in ("encoder", "decoder"):
        settings[side].pop("dim", None)
    settings = merge_configs(settings | {"dim": dim}, expand_dotted_keys(changes or {}))
    for side in ("encoder", "decoder"):
        component = settings[side] = merge_configs(settings[side], {})
        if component["type"] in ("transformer", "convolutional"):
            component["layers"] = layers
        if component["type"] == "transformer":
            component["feed_forward_dim"] = 2 * dim
    return settings


def build_tiny_model(preset, changes=None, seed=0, special_ids=SPECIAL_IDS):
    """Return a float64 model in evaluation mode, with `VOCAB_SIZE` tokens and random weights from `seed`."""
    torch.manual_seed(seed)
    config = parse_config(ModelConfig, build_tiny_model_settings(preset, changes))
    return Seq2Seq(config, VOCAB_SIZE, special_ids).double().eval()


def generate_sentences(*lengths, seed=0):
    """Return a list of random token ids for each of `lengths`. The ids exclude `SPECIAL_IDS`."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(4, VOCAB_SIZE, (length,), generator=generator).tolist() for length in lengths]


def pack_batch(sentences, pad_to_multiple=False, special_ids=SPECIAL_IDS):
    return TokenBatch.pack(sentences, special_ids, CPU, pad_to_multiple)
