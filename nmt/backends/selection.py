"""Selection of the backend and the optimizations that a set of models supports."""

import threading
from collections.abc import Sequence

import torch

from nmt.backends.cpu.backend import CpuBackend
from nmt.backends.cpu.lowering import is_fully_lowerable, supports_cpu_kernels
from nmt.backends.cuda.backend import CudaBackend
from nmt.backends.cuda.decoder import supports_static_decoding
from nmt.backends.eager import EagerBackend
from nmt.backends.model_monitor import ModelMonitor, ModelStatus
from nmt.backends.optimizations import parse_optimizations
from nmt.backends.protocol import DecodingBackend, TokenMasks
from nmt.backends.shortlist import Shortlist
from nmt.models import Seq2Seq
from nmt.ops.kernels.gemm_microkernel import HAS_INT8
from nmt.search import SearchConfig


class BackendSelector:
    """Creates and caches the backends for the ensemble of `models`. Thread-safe.

    is_private: whether the caller keeps no reference to `models`; see `ModelMonitor`
    """

    def __init__(
        self, models: Sequence[Seq2Seq], masks: TokenMasks, shortlist: Shortlist | None, is_private: bool
    ) -> None:
        self.monitor, self._status = ModelMonitor(models, is_private), ModelStatus()
        self._models, self._masks, self._shortlist = self.monitor.models, masks, shortlist
        self._lock = threading.Lock()
        self._reset_caches()

    def _reset_caches(self) -> None:
        self.backends: dict[tuple, DecodingBackend] = {}
        self._is_fully_lowerable = all(map(is_fully_lowerable, self._models))
        self._supports_static_decoding = supports_static_decoding(self._models[0])

    def update_status(self) -> ModelStatus:
        """Return the models' status, and discard the backends if the models changed since the previous call."""
        with self._lock:
            status = self.monitor.get_status()
            if status.version != self._status.version:
                self._reset_caches()
            self._status = status
        return status

    def find_incompatibilities(self, config: SearchConfig, mode: str) -> dict[str, str]:
        """Return the reason for each optimization that is unavailable with `config` and `mode`."""
        eager_reason, is_cpu = self._status.eager_reason, self._models[0].device.type == "cpu"
        rules = [
            ("fp16", not self._supports_cuda_backend(config, mode), "it requires beam search on a CUDA device"),
            ("int8", config.coverage_penalty, "coverage_penalty requires attention weights"),
            ("int8", not self._is_fully_lowerable, "a module of this model has no kernel"),
            ("int8", not HAS_INT8, "this CPU has no AVX2"),
            ("shortlist", config.is_sampling, "sampling requires the probabilities of the full vocabulary"),
            ("shortlist", len(self._models) > 1, "an ensemble requires the probabilities of the full vocabulary"),
            ("shortlist", not supports_cpu_kernels(self._models[0]), "model.dim is not a multiple of 16"),
            ("shortlist", self._shortlist is None, "the model has no shortlist"),
            ("pruning", config.is_sampling or config.n_best > 1, "it requires beam search with n_best=1"),
            *((name, not is_cpu, "it requires --device cpu") for name in ("int8", "shortlist")),
            *((name, True, eager_reason) for name in ("int8", "shortlist") if eager_reason),
        ]
        return {name: reason for name, is_incompatible, reason in rules if is_incompatible}

    def get_backend(self, config: SearchConfig, mode: str, has_constraints: bool = False) -> DecodingBackend:
        """Return the fastest backend that supports `config` and the resolved `mode`, as of the last `update_status`."""
        optimizations = frozenset(parse_optimizations(mode) - {"pruning"})
        use_cuda = "fp16" in optimizations and not has_constraints and self._supports_cuda_backend(config, mode)
        key = optimizations, use_cuda, self.is_eager(mode), config.coverage_penalty > 0
        with self._lock:
            if key not in self.backends:
                self.backends[key] = self._create_backend(*key)
            return self.backends[key]

    def _create_backend(
        self, optimizations: frozenset[str], use_cuda: bool, is_eager: bool, return_attention: bool
    ) -> DecodingBackend:
        if use_cuda:
            return CudaBackend(self._models[0], *self._masks, torch.float16)
        if is_eager or not any(map(supports_cpu_kernels, self._models)):
            return EagerBackend(self._models, self._masks, return_attention, is_thread_safe=not is_eager)
        shortlist = self._shortlist if "shortlist" in optimizations else None
        return CpuBackend(self._models, self._masks, return_attention, "int8" in optimizations, shortlist)

    def is_eager(self, mode: str) -> bool:
        """Return whether `mode`, a hook or a patch requires the models' own modules to run on the calling thread."""
        return mode == "eager" or bool(self._status.eager_reason)

    def _supports_cuda_backend(self, config: SearchConfig, mode: str) -> bool:
        is_supported_model = len(self._models) == 1 and self._supports_static_decoding and not self.is_eager(mode)
        is_supported_search = not config.is_sampling and not config.coverage_penalty
        return self._models[0].device.type == "cuda" and is_supported_model and is_supported_search
