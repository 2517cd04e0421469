"""A language model defined by a lookup table, whose probabilities tests can enumerate."""

import math

import numpy as np
import torch

from nmt.search import DecodingSession, SearchConfig, run_beam_search
from tests.model_factories import SPECIAL_IDS, SUPPRESSED_IDS

WORD_IDS = [4, 5, 6, 7]
BOS_ID, EOS_ID = SPECIAL_IDS.bos, SPECIAL_IDS.eos
STATE_COUNT = 997


def hash_next_state(state, token_id):
    return (state * 31 + token_id) % STATE_COUNT


class TableModel:
    """Random logits over `WORD_IDS` and EOS, indexed by a hash of the source and the target prefix."""

    def __init__(self, seed, eos_bias=0.0):
        self.table = 2 * torch.randn(STATE_COUNT, 8, generator=torch.Generator().manual_seed(seed))
        self.table[:, EOS_ID] += eos_bias
        self.table[:, SUPPRESSED_IDS] = -torch.inf

    def compute_next_log_probs(self, source, prefix):
        state = sum(source)
        for token_id in [BOS_ID, *prefix]:
            state = hash_next_state(state, token_id)
        return self.table[state].log_softmax(dim=0).tolist()

    def compute_log_prob(self, source, target):
        steps = enumerate([*target, EOS_ID])
        return sum(self.compute_next_log_probs(source, target[:position])[token_id] for position, token_id in steps)

    def run_search(
        self, sources, blank_ids=(), pruning_margin=math.inf, wrap_session=lambda session: session, **settings
    ):
        session, config = wrap_session(TableSession(self, sources)), SearchConfig(**settings)
        is_visible = ~np.isin(np.arange(8), blank_ids)
        return run_beam_search(session, list(map(len, sources)), config, is_visible, BOS_ID, EOS_ID, pruning_margin)


class TableSession(DecodingSession):
    def __init__(self, model, sources):
        self.table, self.states = model.table, np.array(list(map(sum, sources)))

    def compute_log_probs(self, step):
        self.states = hash_next_state(self.states[step.parent_indices], step.token_ids)
        return self.table[self.states].log_softmax(dim=1), None
