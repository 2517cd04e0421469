"""The `cpu` backend. It traces a model if possible, and otherwise lowers the modules that have kernels."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from nmt.backends.cpu.lowering import is_fully_lowerable, lower_model, supports_cpu_kernels
from nmt.backends.cpu.outliers import compute_outlier_scales
from nmt.backends.cpu.output_projection import OutputProjection
from nmt.backends.cpu.traced_model import TracedDecoder, TracedModel
from nmt.backends.cpu.tracing import UnsupportedOperationError
from nmt.backends.eager import MAX_BATCH_TOKENS, EagerDecoder, EagerEngine
from nmt.backends.host_search import HostSearchBackend
from nmt.backends.protocol import TokenMasks
from nmt.backends.shortlist import Shortlist
from nmt.inputs import Source
from nmt.models import Seq2Seq
from nmt.search import DecodingSession, StepInput, TopKCandidates

# A fully traced model has so little Python overhead per batch that its batches can be sized to fit the CPU cache.
MAX_TRACED_BATCH_TOKENS = 2048


class CpuBackend(HostSearchBackend):
    """Decodes with lowered copies of `models`, and is valid until one of them changes.

    An ensemble member without `supports_cpu_kernels` runs eagerly. See `CpuEngine` for the other parameters.
    """

    @torch.inference_mode()
    def __init__(
        self,
        models: Sequence[Seq2Seq],
        masks: TokenMasks,
        return_attention: bool = False,
        int8: bool = False,
        shortlist: Shortlist | None = None,
    ) -> None:
        engines = [
            CpuEngine(model, masks.suppressed_ids, int8, shortlist, return_attention and index == 0)
            if supports_cpu_kernels(model)
            else EagerEngine(model, masks.suppressed_ids, return_attention and index == 0)
            for index, model in enumerate(models)
        ]
        is_fully_traced = isinstance(engines[0], CpuEngine) and engines[0].has_traced_encoder
        max_batch_tokens = MAX_TRACED_BATCH_TOKENS if is_fully_traced else MAX_BATCH_TOKENS["cpu"]
        super().__init__(engines, masks.is_visible, max_batch_tokens, is_thread_safe=True)


class CpuEngine(EagerEngine):
    """Creates sessions for a `model` with `supports_cpu_kernels`. Construct it in `torch.inference_mode`.

    int8:             quantize the matmuls; requires `is_fully_lowerable(model)`
    shortlist:        restricts the candidates of `compute_top_k`
    return_attention: must be True for a coverage penalty; disables tracing
    """

    def __init__(
        self,
        model: Seq2Seq,
        suppressed_ids: Sequence[int],
        int8: bool = False,
        shortlist: Shortlist | None = None,
        return_attention: bool = False,
    ) -> None:
        self.traced_model: TracedModel | None = None
        if is_fully_lowerable(model) and not return_attention:
            with suppress(UnsupportedOperationError):
                self.traced_model = TracedModel(lower_model(model, int8, include_attention=True))
        lowered = self.traced_model.model if self.traced_model else lower_model(model, int8, include_attention=False)
        super().__init__(lowered, suppressed_ids, return_attention)
        input_scales = None
        if int8 and self.traced_model and self.has_traced_encoder:  # a Transformer
            input_scales = compute_outlier_scales(self.traced_model)
        self.output_projection = OutputProjection(model, suppressed_ids, int8, shortlist, input_scales)

    @property
    def has_traced_encoder(self) -> bool:
        return self.traced_model is not None and self.traced_model.has_traced_encoder

    def create_session(self, sources: Sequence[Source]) -> DecodingSession:
        return _CpuSession(self, sources)

    def create_decoder(self, sources: Sequence[Source]) -> EagerDecoder | TracedDecoder:
        if self.traced_model:
            return TracedDecoder(self.traced_model, sources)
        return EagerDecoder(self.model, sources, self.return_attention)


class _CpuSession(DecodingSession):
    def __init__(self, engine: CpuEngine, sources: Sequence[Source]) -> None:
        self.engine, self.decoder, self.projection = engine, engine.create_decoder(sources), engine.output_projection
        self.sentence_panels = self.projection.pack_sentence_panels(sources)

    def compute_log_probs(self, step: StepInput) -> tuple[Tensor, np.ndarray | None]:
        hidden_states, attention = self.decoder.run_step(step)
        logits = self.projection.compute_logits(np.ascontiguousarray(hidden_states))
        return self.engine.normalize_logits(torch.from_numpy(logits)), attention

    def compute_top_k(self, step: StepInput, k: int) -> TopKCandidates:
        hidden_states, attention = self.decoder.run_step(step)
        top_k = self.projection.compute_top_k(np.ascontiguousarray(hidden_states), self.sentence_panels, step, k)
        return TopKCandidates(*top_k, attention)
