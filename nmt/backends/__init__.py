"""Decoding backends: `eager` runs torch modules, `cpu` compiled kernels, and `cuda` a beam loop on the GPU."""

from nmt.backends.cpu.backend import CpuBackend, CpuEngine
from nmt.backends.eager import EagerBackend
from nmt.backends.protocol import DecodingBackend, DecodingBatch, DecodingOptions, TokenMasks
from nmt.backends.shortlist import Shortlist

__all__ = [
    "CpuBackend",
    "CpuEngine",
    "DecodingBackend",
    "DecodingBatch",
    "DecodingOptions",
    "EagerBackend",
    "Shortlist",
    "TokenMasks",
]
