"""Eole 0.6.4's decoder in fp16 with nmt's weights: the baseline where CTranslate2 cannot run.

It takes pre-norm ReLU Transformers with sinusoidal positions and no attention biases, such as `transformer-base`.
It runs eagerly, since `EOLE_TORCH_COMPILE` recompiles for each batch size and source length.
"""

from pathlib import Path

import numpy as np
import torch
from eole.config.models import build_model_config
from eole.config.run import PredictConfig
from eole.inputters.inputter import dict_to_vocabs
from eole.models.model import EncoderDecoderModel
from eole.predict import GNMTGlobalScorer, Translator
from eole.utils.misc import configure_cuda_backends
from torch.nn.utils.rnn import pad_sequence

from benchmarks.gpu.engines import LENGTH_PENALTY, get_length_limit, split_into_batches
from benchmarks.gpu.engines.export import export_model, read_variables, tokenize_lines
from benchmarks.gpu.files import Record

SPECIAL_TOKENS = {"pad_token": "<blank>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}  # by nmt's id
QUERY, KEY, VALUE = "linear_query", "linear_keys", "linear_values"
LAYER_MODULES = {  # a CTranslate2 module, and the Eole modules whose rows it concatenates
    "self_attention/layer_norm": ["input_layernorm"],
    "self_attention/linear_0": [f"self_attn.{name}" for name in (QUERY, KEY, VALUE)],
    "self_attention/linear_1": ["self_attn.final_linear"],
    "attention/layer_norm": ["precontext_layernorm"],
    "attention/linear_0": [f"context_attn.{QUERY}"],
    "attention/linear_1": [f"context_attn.{name}" for name in (KEY, VALUE)],
    "attention/linear_2": ["context_attn.final_linear"],
    "ffn/layer_norm": ["post_attention_layernorm"],
    "ffn/linear_0": ["mlp.gate_up_proj"],
    "ffn/linear_1": ["mlp.down_proj"],
}
PARAMETERS = {"weight": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}


def count_layers(variables: dict[str, np.ndarray], side: str) -> int:
    return sum(name.startswith(side) and name.endswith("ffn/linear_0/weight") for name in variables)


def describe_model(variables: dict[str, np.ndarray]) -> Record:
    feed_forward_dim, dim = variables["encoder/layer_0/ffn/linear_0/weight"].shape
    return {
        "architecture": "transformer",
        "hidden_size": dim,
        "heads": int(variables["encoder/num_heads"]),
        "transformer_ff": feed_forward_dim,
        "add_ffnbias": True,
        "embeddings": {"word_vec_size": dim, "position_encoding_type": "SinusoidalInterleaved"},
        **{side: {"layers": count_layers(variables, side)} for side in ("encoder", "decoder")},
    }


def convert_weights(variables: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    modules = {
        "encoder/embeddings_0": ["src_emb.embeddings"],
        "decoder/embeddings": ["tgt_emb.embeddings"],
        "decoder/projection": ["generator"],
    }
    weights = {}
    for side, embedding in {"encoder": "src_emb", "decoder": "tgt_emb"}.items():
        weights[f"{embedding}.pe.pe"] = variables[f"{side}/position_encodings/encodings"][:, None]
        modules[f"{side}/layer_norm"] = [f"{side}.layer_norm"]
        for layer in range(count_layers(variables, side)):
            for module, names in LAYER_MODULES.items():
                modules[f"{side}/layer_{layer}/{module}"] = [f"{side}.transformer_layers.{layer}.{n}" for n in names]
    for name, array in variables.items():
        module, _, parameter = name.rpartition("/")
        if parameter in PARAMETERS:
            for target, rows in zip(modules[module], np.split(array, len(modules[module])), strict=True):
                weights[f"{target}.{PARAMETERS[parameter]}"] = rows
    return {name: torch.tensor(array) for name, array in weights.items()}


class Engine:
    def __init__(self, job: Record, directory: Path) -> None:
        self.search_space = {"batch_tokens": [16384, 8192, 32768]}
        self.tokenizer, self.device = export_model(job["model"], directory / "model"), job["device"]
        variables, uses_cuda = read_variables(directory / "model" / "model.bin"), self.device == "cuda"
        tokens = [*SPECIAL_TOKENS.values(), *map(str, range(len(SPECIAL_TOKENS), len(self.tokenizer)))]
        vocabularies = dict_to_vocabs({"src": tokens, "tgt": tokens, "specials": SPECIAL_TOKENS})
        model_config = build_model_config(describe_model(variables))
        model = EncoderDecoderModel.build_blocks(model_config, vocabularies)
        model.build_generator(model_config, None, vocabularies)
        weights = convert_weights(variables)
        model.src_emb.pe.pe, model.tgt_emb.pe.pe = weights["src_emb.pe.pe"], weights["tgt_emb.pe.pe"]
        model.load_state_dict(dict(model.named_buffers()) | weights)
        model.to(self.device, torch.float16 if uses_cuda else torch.float32).eval()
        if uses_cuda:
            configure_cuda_backends()

        def build_translator(**search: object) -> Translator:
            config = PredictConfig(model_path=job["model"], src="", alpha=LENGTH_PENALTY, max_length_ratio=0, **search)
            scorer = GNMTGlobalScorer.from_config(config)
            return Translator(model, vocabularies, config, model_config, 0 if uses_cuda else -1, scorer)

        self.translators = {4: build_translator(beam_size=4, fuse_kvq=True), 1: build_translator(beam_size=1, top_k=1)}

    @torch.inference_mode()
    def translate(self, lines: list[str], beam: int, batch_tokens: int) -> list[str]:
        translator, sources, texts = self.translators[beam], tokenize_lines(self.tokenizer, lines, int), {}
        for indices in split_into_batches(sources, batch_tokens):
            rows = [torch.tensor([*sources[index], self.tokenizer.eos_id()]) for index in indices]
            batch = {"src": pad_sequence(rows, batch_first=True), "srclen": torch.tensor(list(map(len, rows)))}
            translator.max_length = get_length_limit(len(sources[indices[0]]))
            results = translator.predict_batch({key: value.to(self.device) for key, value in batch.items()}, False)
            for index, (best, *_) in zip(indices, results["predictions"], strict=True):
                texts[index] = self.tokenizer.decode(best.tolist()[: get_length_limit(len(sources[index]))])
        return [texts[index] for index in range(len(lines))]
