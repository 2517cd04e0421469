"""The device's name and its measured matrix multiplication rate."""

import time

from benchmarks.gpu.files import Record

REPETITIONS = 50


def describe_device(device: str) -> Record:
    import torch

    return {"device": torch.cuda.get_device_name() if device == "cuda" else device, "torch": torch.__version__}


def measure_peak_tflops(device: str) -> float:
    """Of a large bf16 matrix product on random data."""
    import torch

    size = 8192 if device == "cuda" else 64
    left, right = torch.randn(2, size, size, dtype=torch.bfloat16, device=device)
    (left @ right)[0, 0].item()
    start_time = time.perf_counter()
    for _ in range(REPETITIONS):
        product = left @ right
    product[0, 0].item()  # waits for the device
    return 2 * size**3 * REPETITIONS / (time.perf_counter() - start_time) / 1e12
