"""Generation of hypotheses for tokenized sources: mode resolution, backend selection, batching and worker threads."""

import math
import os
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from nmt.backends import DecodingBackend, DecodingBatch, DecodingOptions, TokenMasks
from nmt.backends.optimizations import PRUNING_MARGIN, InferenceProfile, format_mode, parse_optimizations
from nmt.backends.selection import BackendSelector
from nmt.errors import UserError
from nmt.inputs import Source
from nmt.models import Seq2Seq
from nmt.ops.length_batching import map_batches
from nmt.ops.threads import WorkerPool
from nmt.search import Hypothesis
from nmt.storage.metadata import DecodingConfig
from nmt.tokenization import Tokenizer
from nmt.translation.scoring import compute_token_log_probs
from nmt.translation.term_constraints import ConstraintTokenizer

MIN_TOKENS_PER_WORKER = 64
MIN_CONSTRAINED_BEAM_SIZE = 10


class SequenceGenerator:
    """Decodes with the ensemble of `models`. Thread-safe. Its worker threads exit when it is garbage-collected.

    is_private: whether the caller keeps no reference to `models`; see `ModelMonitor`
    """

    def __init__(
        self, models: Sequence[Seq2Seq], tokenizer: Tokenizer, profile: InferenceProfile, is_private: bool = False
    ) -> None:
        is_visible = np.ones(len(tokenizer), bool)
        is_visible[tokenizer.blank_ids] = False
        masks = TokenMasks(tokenizer.suppressed_ids, is_visible)
        self.profile, self.selector = profile, BackendSelector(models, masks, profile.shortlist, is_private)
        self._constraint_tokenizer = ConstraintTokenizer(tokenizer)
        self._pool, self._pool_process_id = WorkerPool(1), os.getpid()

    @property
    def models(self) -> list[Seq2Seq]:
        """The ensemble's members, which the caller may modify or replace."""
        return self.selector.monitor.share_models()

    def get_read_only_model(self) -> Seq2Seq:
        """Return the first model. The caller must neither modify it nor pass it to user code."""
        return self.selector.monitor.models[0]

    def resolve_mode(
        self, config: DecodingConfig, validated_config: DecodingConfig, get_validated_mode: Callable[[], str]
    ) -> str:
        """Return the concrete mode for `config.mode`, or raise `UserError` if it has an unavailable optimization.

        `get_validated_mode` returns the mode that was validated with `validated_config`, and is called only if needed.
        Call this method before `generate_hypotheses`, which uses the models as of the latest call.
        """
        status = self.selector.update_status()
        if status.eager_reason and config.mode in ("auto", "exact"):
            return "eager"
        reasons = self.find_incompatibilities(config)
        if config.mode != "auto":
            if name := min(parse_optimizations(config.mode) & set(reasons), default=None):
                raise UserError(f"mode: {name} is not possible, since {reasons[name]}. Remove it from '{config.mode}'.")
            return config.mode
        if status.is_modified:  # the validation applies only to the original weights
            return "exact"
        optimizations = parse_optimizations(get_validated_mode()) - set(reasons)
        # Pruning would hide part of the effect of a different beam size or penalty.
        keys = "beam", "length_penalty", "coverage_penalty"
        if config.beam == 1 or any(getattr(config, key) != getattr(validated_config, key) for key in keys):
            optimizations.discard("pruning")
        return format_mode(optimizations)

    def find_incompatibilities(self, config: DecodingConfig) -> dict[str, str]:
        """Return the reason for each optimization that is unavailable with `config`."""
        return self.selector.find_incompatibilities(config, config.mode)

    def score_tokens(
        self, sources: Sequence[Source], targets: Sequence[list[int]], target_prefix: Sequence[int] = ()
    ) -> list[Tensor]:
        """Return the token log-probabilities of each of `targets` after `target_prefix`, computed eagerly."""
        self.selector.update_status()  # a hook that runs now can keep a reference to the models
        return compute_token_log_probs(self.selector.monitor.models, sources, targets, target_prefix)

    def generate_hypotheses(
        self,
        sources: Sequence[Source],
        config: DecodingConfig,
        seeds: Sequence[Sequence[int]] = (),
        terms: Sequence[Sequence[str]] = (),
        target_prefix: Sequence[int] = (),
        source_prefix_length: int = 0,
    ) -> list[list[Hypothesis]]:
        """Return up to `config.n_best` hypotheses per source, or an empty list if it has no finite score.

        seeds:                one per source; required for sampling
        terms:                per source, the strings that its hypotheses must contain
        target_prefix:        see `DecodingOptions`
        source_prefix_length: the number of leading tokens of each source that do not count toward the length limit
        """
        if not sources:
            return []
        if source_prefix_length:  # backends compute the limit from the entire source
            margin = config.max_length_margin - int(config.max_length_ratio * source_prefix_length)
            config = config.model_copy(update={"max_length_margin": margin})
        if config.is_sampling:
            return self._generate_samples(sources, config, seeds, tuple(target_prefix))
        constraints, is_word_boundary = list(map(self._constraint_tokenizer.encode_terms, terms)), None
        if constraints:  # a shortlist or pruning could remove the required tokens
            mode = "eager" if config.mode == "eager" else format_mode(parse_optimizations(config.mode) & {"int8"})
            config = config.model_copy(update={"beam": max(config.beam, MIN_CONSTRAINED_BEAM_SIZE), "mode": mode})
            is_word_boundary = self._constraint_tokenizer.is_word_boundary
        pruning_margin = PRUNING_MARGIN if "pruning" in parse_optimizations(config.mode) else math.inf
        return self._decode_batches(
            self.selector.get_backend(config, config.mode, has_constraints=bool(constraints)),
            DecodingBatch(sources, constraints=constraints, is_word_boundary=is_word_boundary),
            DecodingOptions(config, pruning_margin, tuple(target_prefix)),
        )

    def _generate_samples(
        self,
        sources: Sequence[Source],
        config: DecodingConfig,
        seeds: Sequence[Sequence[int]],
        target_prefix: tuple[int, ...],
    ) -> list[list[Hypothesis]]:
        """Decode each source `config.n_best` times, each time with a different seed."""
        sample_indices = range(config.n_best)
        inputs = DecodingBatch(
            [source for source in sources for _ in sample_indices],
            [(*seed, index) for seed in seeds for index in sample_indices],
        )
        options = DecodingOptions(config.model_copy(update={"beam": 1, "n_best": 1}), target_prefix=target_prefix)
        results = iter(self._decode_batches(self.selector.get_backend(config, config.mode), inputs, options))
        samples_by_source = ([sample for _ in sample_indices for sample in next(results)] for _ in sources)
        return [samples if len(samples) == config.n_best else [] for samples in samples_by_source]

    def _decode_batches(
        self, backend: DecodingBackend, inputs: DecodingBatch, options: DecodingOptions
    ) -> list[list[Hypothesis]]:
        """Split `inputs` into batches of similar length, and return the results of `backend` in input order."""
        lengths, worker_count = list(map(len, inputs.sources)), backend.worker_count
        batch_tokens = backend.max_batch_tokens // max(options.config.beam, 2)
        if worker_count > 1:  # a small input is split among all workers
            batch_tokens = min(batch_tokens, max((sum(lengths) + len(lengths)) // worker_count, MIN_TOKENS_PER_WORKER))
        pool = self._get_pool(worker_count) if worker_count > 1 else None
        return map_batches(
            lambda rows: backend.generate(inputs.select_rows(rows), options), lengths, batch_tokens, pool
        )

    def _get_pool(self, worker_count: int) -> WorkerPool:
        """Return the pool. It is replaced if `worker_count` has changed, or after a fork, which copies no threads."""
        if (self._pool.worker_count, self._pool_process_id) != (worker_count, os.getpid()):
            self._pool, self._pool_process_id = WorkerPool(worker_count), os.getpid()
        return self._pool

    def close(self) -> None:
        """Stop the worker threads. A later call that needs them starts new ones."""
        pool, self._pool = self._pool, WorkerPool(1)
        pool.close()
