"""Print the peak matmul throughput of this machine in FLOP/s: `python peak_flops.py {bf16,fp32}`."""

import sys
import timeit
from collections.abc import Callable, Iterator

import torch

MATMUL_SHAPES = [(2048, 256, 1024), (2048, 1024, 256), (2048, 512, 2048), (1024, 1024, 1024)]


def create_matmuls(
    row_count: int, input_dim: int, output_dim: int, dtype: torch.dtype
) -> Iterator[Callable[[], torch.Tensor]]:
    inputs, weight = torch.randn(row_count, input_dim, dtype=dtype), torch.randn(output_dim, input_dim, dtype=dtype)
    yield lambda: torch.mm(inputs, weight.T)
    # On AMD CPUs, MKL's fp32 matmul has less than half the throughput of oneDNN's.
    mkldnn = torch.ops.mkldnn
    if torch.backends.mkldnn.is_available() and (dtype == torch.float32 or mkldnn._is_mkldnn_bf16_supported()):
        packed_weight = mkldnn._reorder_linear_weight(weight, row_count)
        yield lambda: mkldnn._linear_pointwise(inputs, packed_weight, None, "none", [], "")


def measure_peak_flops(dtype: torch.dtype) -> float:
    return max(
        2 * row_count * input_dim * output_dim / min(timeit.repeat(matmul, number=1, repeat=15))
        for row_count, input_dim, output_dim in MATMUL_SHAPES
        for matmul in create_matmuls(row_count, input_dim, output_dim, dtype)
    )


if __name__ == "__main__":
    print(f"peak {measure_peak_flops({'bf16': torch.bfloat16, 'fp32': torch.float32}[sys.argv[1]]):.0f}")
