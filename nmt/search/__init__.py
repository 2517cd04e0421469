"""Batched beam search on the host. Ensembles, sampling and lexical constraints wrap a `DecodingSession`."""

from nmt.search.beam import Hypothesis, run_beam_search
from nmt.search.config import SearchConfig
from nmt.search.constraints import ConstrainedSession
from nmt.search.ensemble import EnsembleSession
from nmt.search.sampling import SamplingSession
from nmt.search.session import DecodingSession, StepInput, TopKCandidates

__all__ = [
    "ConstrainedSession",
    "DecodingSession",
    "EnsembleSession",
    "Hypothesis",
    "SamplingSession",
    "SearchConfig",
    "StepInput",
    "TopKCandidates",
    "run_beam_search",
]
