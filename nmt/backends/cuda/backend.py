"""The `cuda` decoding backend: precision, memory limits and thread safety around `DeviceBeamSearch`."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from nmt.backends.cuda.decoder import StaticDecoder
from nmt.backends.cuda.search import DeviceBeamSearch
from nmt.backends.protocol import DecodingBatch, DecodingOptions
from nmt.errors import UserError
from nmt.inputs import Source
from nmt.models import Seq2Seq
from nmt.search import Hypothesis

BYTES_PER_BATCH_TOKEN = 2**18  # a base-size Transformer then peaks at about a quarter of the device's memory
CPU_BATCH_TOKENS = 8192
MAX_OVERFLOW_FRACTION = 1 / 4  # of a batch; above it, fp32 alone is faster than fp16 followed by fp32


class CudaBackend:
    """A `DecodingBackend` for beam search without sampling, constraints or a coverage penalty.

    It runs on the device of `model`, in `dtype`. Threads may share one; their batches run in sequence.

    suppressed_ids: tokens that are never generated
    is_visible:     (vocabulary,) whether a token adds text
    """

    worker_count = 1

    def __init__(
        self, model: Seq2Seq, suppressed_ids: Sequence[int], is_visible: np.ndarray, dtype: torch.dtype
    ) -> None:
        self.model, self.suppressed_ids, self.is_visible, self.dtype = model, suppressed_ids, is_visible, dtype
        self.max_batch_tokens = CPU_BATCH_TOKENS
        if model.device.type == "cuda":
            self.max_batch_tokens = torch.cuda.get_device_properties(model.device).total_memory // BYTES_PER_BATCH_TOKEN
        self._searches: dict[torch.dtype, DeviceBeamSearch] = {}
        self._lock = threading.Lock()

    def generate(self, batch: DecodingBatch, options: DecodingOptions) -> list[list[Hypothesis]]:
        """Return each source's `n_best` hypotheses, best first.

        A sentence stops as soon as it overflows fp16, and is repeated in fp32. If that is common, as with T5, all
        later batches run in fp32 only.
        """
        with self._lock, torch.inference_mode():
            results = self._search_batch(batch.sources, options, self.dtype)
            failed_indices = [index for index, hypotheses in enumerate(results) if not hypotheses]
            if failed_indices and self.dtype == torch.float16:
                if len(failed_indices) > MAX_OVERFLOW_FRACTION * len(results):
                    self.dtype = torch.float32
                    self._searches.pop(torch.float16, None)
                retried_results = self._search_batch(batch.select_rows(failed_indices).sources, options, torch.float32)
                for index, hypotheses in zip(failed_indices, retried_results, strict=True):
                    results[index] = hypotheses
        return results

    def _search_batch(
        self, sources: Sequence[Source], options: DecodingOptions, dtype: torch.dtype
    ) -> list[list[Hypothesis]]:
        """Search `sources` in `dtype`. If the device runs out of memory, search each half and lower the batch limit."""
        try:
            if dtype not in self._searches:
                decoder = StaticDecoder(self.model, dtype, self.suppressed_ids)
                self._searches[dtype] = DeviceBeamSearch(decoder, self.is_visible)
            return self._searches[dtype].search_batch(sources, options)
        except torch.OutOfMemoryError:
            if len(sources) == 1:
                raise UserError(
                    f"{self.model.device} ran out of memory on one sentence of {len(sources[0]):,} tokens with "
                    f"beam={options.config.beam}. Lower beam, or set the device to cpu."
                ) from None
        self._searches.clear()  # frees the graphs
        torch.cuda.empty_cache()
        self.max_batch_tokens = min(self.max_batch_tokens, sum(map(len, sources)) * options.config.beam // 2)
        middle_index = len(sources) // 2
        halves = sources[:middle_index], sources[middle_index:]
        return [hypotheses for half in halves for hypotheses in self._search_batch(half, options, dtype)]
