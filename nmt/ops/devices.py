"""Resolution of device names and precision settings."""

import torch

from nmt.errors import UserError


def resolve_device(name: str = "auto") -> torch.device:
    """Return the device called `name`. `auto` selects CUDA if it is available, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device_type, _, device_index = name.partition(":")
    if name != "cpu" and not (device_type == "cuda" and (device_index or "0").isdecimal()):
        raise UserError(f"Invalid device '{name}'. Choose auto, cpu, cuda or cuda:N.")
    if device_type == "cuda" and int(device_index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"Device '{name}' is not available: PyTorch detects {torch.cuda.device_count()} CUDA devices. "
            "Choose auto or cpu."
        )
    return torch.device(name)


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype for `precision`. `auto` is bf16 if `device` supports it, else fp16 on CUDA and fp32 on CPU."""
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":
        has_bf16 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
        precision = "bf16" if has_bf16 else "fp32"
    return {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}[precision]
