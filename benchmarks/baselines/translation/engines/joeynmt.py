"""The JoeyNMT 2.3.0 engine, with the weights of an nmt RNN model."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from joeynmt.batch import Batch
from joeynmt.model import build_model
from joeynmt.search import search
from joeynmt.vocabulary import Vocabulary
from torch import Tensor, nn

from baselines.translation.engines import rnn
from baselines.translation.engines.common import TranslateFunction, create_batched_translator
from baselines.translation.job import Job


def build_vocabulary(weights: rnn.Weights) -> Vocabulary:
    """Return the vocabulary. Its UNK and PAD ids are swapped, but neither is generated and `Batch` gets nmt's ids."""
    special_names = ["unk", "pad", "bos", "eos"]
    special_symbols = {f"{name}_token": name for name in special_names} | {
        f"{name}_id": index for index, name in enumerate(special_names)
    }
    return Vocabulary(weights.token_names, SimpleNamespace(**special_symbols, sep_token=None, lang_tags=[]))


def build_architecture(weights: rnn.Weights) -> dict[str, Any]:
    stack = {"type": "recurrent", "rnn_type": weights.cell, "num_layers": weights.layers}
    stack["embeddings"] = {"embedding_dim": weights.dim}
    attention = {"attention": "bahdanau" if weights.is_bahdanau else "luong", "input_feeding": True}
    return {
        "tied_embeddings": True,
        "encoder": stack | {"bidirectional": True, "hidden_size": weights.hidden_size // 2},
        "decoder": stack | attention | {"hidden_size": weights.hidden_size, "init_hidden": "zero"},
    }


def load_weights(model: Any, weights: rnn.Weights) -> None:
    model.src_embed.lut = nn.Embedding.from_pretrained(weights.embeddings)
    model.encoder.rnn.load_state_dict(weights.convert_encoder_state())
    decoder, attention, score_prefix = model.decoder, model.decoder.attention, "decoder.attention.score"
    decoder.rnn.load_state_dict(weights.convert_decoder_state("{name}_l{layer}"))
    decoder.output_layer, decoder.bridge = weights.build_output_layer(), rnn.Bridge(weights)
    decoder._init_hidden = decoder.bridge.forward
    if weights.is_bahdanau:
        attention.query_layer, attention.key_layer = (
            weights.build_linear(f"{score_prefix}.w"),
            weights.build_linear(f"{score_prefix}.u"),
        )
        attention.energy_layer = rnn.build_linear(weights[f"{score_prefix}.v"][None])
        decoder.readout, decoder._forward_step = rnn.Readout(weights), partial(run_bahdanau_step, decoder)
        decoder._check_shapes_input_forward = lambda **_: None  # it requires an output of hidden_size
    else:
        attention.key_layer = weights.build_linear(f"{score_prefix}.w")
        combine_weight = weights["decoder.combine.weight"].roll(weights.hidden_size, dims=1)  # input order [h; c]
        decoder.att_vector_layer = rnn.build_linear(combine_weight)


def run_bahdanau_step(
    decoder: Any, prev_embed: Tensor, encoder_output: Tensor, src_mask: Tensor, hidden: Tensor, **_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    context, weights = decoder.attention(query=hidden[-1][:, None], values=encoder_output, mask=src_mask)
    output, hidden = decoder.rnn(torch.cat([prev_embed, context], dim=2), hidden)
    return decoder.readout(output, context, prev_embed), hidden, weights


def load_engine(job: Job) -> TranslateFunction:
    torch.set_num_threads(job.settings["workers"][1])
    weights = rnn.Weights(job)
    vocabulary = build_vocabulary(weights)
    model = build_model(build_architecture(weights), vocabulary, vocabulary)
    load_weights(model, weights)
    rnn.set_precision(model, model.decoder.output_layer, job.settings["precision"])

    @torch.inference_mode()
    def translate_batch(sources: list[list[int]]) -> list[list[int]]:
        ids, lengths = rnn.pad_sources(sources)
        target_arguments = {"src_prompt_mask": None, "trg": None, "trg_prompt_mask": None, "is_train": False}
        special_ids = {"pad_index": rnn.PAD, "eos_index": rnn.EOS}
        batch = Batch(
            ids, lengths, indices=torch.arange(len(ids)), device=ids.device, **target_arguments, **special_ids
        )
        outputs, _, _ = search(model, batch, job.get_max_length(len(sources[0])), job.beam, job.length_penalty)
        return [rnn.truncate_at_eos(row) for row in outputs.tolist()]

    return create_batched_translator(job, translate_batch)
