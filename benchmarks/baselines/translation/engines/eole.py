"""The Eole 0.6.4 engine, with the weights of an nmt RNN model."""

from functools import partial
from typing import Any

import torch
from eole.config.models import build_model_config
from eole.config.run import PredictConfig
from eole.inputters.inputter import dict_to_vocabs
from eole.models.model import EncoderDecoderModel
from eole.predict import GNMTGlobalScorer, Translator
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from baselines.translation.engines import rnn
from baselines.translation.engines.common import TranslateFunction, create_batched_translator
from baselines.translation.job import Job

# In the order of nmt's token ids.
SPECIAL_TOKENS = {"pad_token": "<blank>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}


def build_architecture(weights: rnn.Weights) -> dict[str, Any]:
    cell = {"rnn_type": weights.cell.upper()}
    return {
        "architecture": "custom",
        "hidden_size": weights.hidden_size,
        "layers": weights.layers,
        "input_feed": 1,
        "share_embeddings": True,
        "embeddings": {"word_vec_size": weights.dim, "position_encoding_type": None},
        "encoder": cell | {"encoder_type": "brnn"},
        "decoder": cell | {"decoder_type": "rnn", "global_attention": "mlp" if weights.is_bahdanau else "general"},
    }


def load_weights(model: Any, weights: rnn.Weights) -> None:
    for table in (model.src_emb, model.tgt_emb):
        table.embeddings = nn.Embedding.from_pretrained(weights.embeddings)
    model.generator = weights.build_output_layer()
    encoder, decoder, attention = model.encoder, model.decoder, model.decoder.attn
    encoder.rnn.load_state_dict(weights.convert_encoder_state())
    encoder.bridge, decoder.bidirectional_encoder = rnn.Bridge(weights), False
    encoder.forward = partial(encode_packed, encoder)
    decoder.rnn.load_state_dict(weights.convert_decoder_state("layers.{layer}.{name}"))
    score_prefix = "decoder.attention.score"
    if weights.is_bahdanau:
        decoder.query, attention.linear_query = weights.build_linear(f"{score_prefix}.w"), nn.Identity()
        attention.linear_context, attention.v = (
            weights.build_linear(f"{score_prefix}.u"),
            rnn.build_linear(weights[f"{score_prefix}.v"][None]),
        )
        decoder.readout, decoder._run_forward_pass = rnn.Readout(weights), partial(run_bahdanau_step, decoder)
    else:
        attention.linear_in = rnn.build_linear(weights[f"{score_prefix}.w.weight"].T)
        attention.linear_out = weights.build_linear("decoder.combine")


def encode_packed(encoder: Any, embedded: Tensor, pad_mask: Tensor) -> tuple:
    """Encode packed sequences. Eole's encoder also reads padding, which causes overlong outputs with nmt's weights."""
    outputs, final_state = encoder.rnn(pack_padded_sequence(embedded, (~pad_mask).sum(dim=(1, 2)), batch_first=True))
    hidden_state = final_state[0] if isinstance(final_state, tuple) else final_state
    initial_state = encoder.bridge(torch.cat([hidden_state[-2], hidden_state[-1]], dim=1))
    return pad_packed_sequence(outputs, batch_first=True)[0], initial_state


def run_bahdanau_step(decoder: Any, embedded: Tensor, encoder_output: Tensor, src_pad_mask: Tensor) -> tuple:
    state, embedded = decoder.state["hidden"], embedded[:, 0]
    scores = decoder.attn.score(decoder.query(state[0][-1])[:, None], encoder_output)
    weights = scores.masked_fill_(src_pad_mask, -torch.inf).softmax(dim=-1)
    context = torch.bmm(weights, encoder_output)[:, 0]
    output, state = decoder.rnn(torch.cat([embedded, context], dim=1), state)
    return state, [decoder.readout(output, context, embedded)], {"std": [weights[:, 0]]}


def load_engine(job: Job) -> TranslateFunction:
    torch.set_num_threads(job.settings["workers"][1])
    weights = rnn.Weights(job)
    token_names = [*SPECIAL_TOKENS.values(), *weights.token_names]
    vocabularies = dict_to_vocabs({"src": token_names, "tgt": token_names, "specials": SPECIAL_TOKENS})
    # max_length_ratio is disabled, because Eole adds a different margin than nmt.
    search = {"beam_size": job.beam, "alpha": job.length_penalty, "max_length_ratio": 0}
    config = PredictConfig(model_path=job.model_directory, src="", **search)
    model_config = build_model_config(build_architecture(weights))
    model = EncoderDecoderModel.build_blocks(model_config, vocabularies)
    load_weights(model, weights)
    rnn.set_precision(model, model.generator, job.settings["precision"])
    translator = Translator(model, vocabularies, config, model_config, -1, GNMTGlobalScorer.from_config(config))

    @torch.inference_mode()
    def translate_batch(sources: list[list[int]]) -> list[list[int]]:
        ids, lengths = rnn.pad_sources(sources)
        translator.max_length = job.get_max_length(len(sources[0]))
        n_best_lists = translator.predict_batch({"src": ids, "srclen": lengths}, attn_debug=False)["predictions"]
        return [rnn.truncate_at_eos(best.tolist()) for best, *_ in n_best_lists]

    return create_batched_translator(job, translate_batch)
