"""Scoring of source-target pairs by forced decoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nmt.inputs import Source, get_token_ids
from nmt.models import Seq2Seq, TokenBatch
from nmt.ops.length_batching import map_pair_batches
from nmt.search.ensemble import average_probabilities
from nmt.search.kernels.scoring import compute_score
from nmt.tokenization import Tokenizer

MAX_BATCH_TOKENS = 4096


@dataclass(frozen=True)
class PairScore:
    score: float
    """`log_prob` with the length penalty, equal to the score of an exact search."""
    log_prob: float
    """The log-probability of the target, including EOS."""
    pieces: list[str]
    """The target's tokens, including `</s>`."""
    piece_log_probs: list[float]
    """The log-probability of each of `pieces`."""

    @classmethod
    def from_log_probs(
        cls, tokenizer: Tokenizer, token_ids: list[int], log_probs: Tensor, length_penalty: float
    ) -> "PairScore":
        """Build the score of the target `token_ids` from the `log_probs` of those ids and EOS."""
        token_log_probs = log_probs.tolist()
        log_prob = sum(token_log_probs)
        tokens = tokenizer.convert_ids_to_tokens([*token_ids, tokenizer.special_ids.eos])
        return cls(compute_score(log_prob, len(token_log_probs), length_penalty), log_prob, tokens, token_log_probs)


@torch.inference_mode()
def compute_token_log_probs(
    models: Sequence[Seq2Seq], sources: Sequence[Source], targets: Sequence[Source], target_prefix: Sequence[int] = ()
) -> list[Tensor]:
    """Return, per pair, the ensemble's log-probability of each target token and EOS, conditioned on `target_prefix`."""

    def score_batch(*sides: Sequence[Source]) -> Sequence[Tensor]:
        source, target = (TokenBatch.pack(side, models[0].special_ids, models[0].device) for side in sides)
        log_probs = average_probabilities([model.compute_loss(source, target).log_probs for model in models])
        return [row[len(target_prefix) :] for row in log_probs.cpu().split(target.layout.sequence_lengths.tolist())]

    if target_prefix:
        targets = [[*target_prefix, *get_token_ids(target)] for target in targets]
    return map_pair_batches(score_batch, sources, targets, MAX_BATCH_TOKENS)
