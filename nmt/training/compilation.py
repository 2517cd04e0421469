"""`torch.compile` for the parts of a model whose elementwise operations dominate a GPU training step."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from nmt.attention import Attention
from nmt.models.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from nmt.ops import Dropout
from nmt.ops.cells import Cell
from nmt.training.config import TrainingConfig

logger = logging.getLogger(__name__)
MIN_SECONDS_TO_COMPILE = 180  # compiling takes up to a minute without a cache, and saves about a third of each step
ASSUMED_FLOPS = 200e12
MIN_STEP_SECONDS = 0.005


def should_compile(config: TrainingConfig, step_count: int | None, step_flop_count: float) -> bool:
    """Return `config.compile`, where `auto` means that the run is long enough to repay compilation on a fast GPU.

    step_count:      the training limit in steps, or None if it is in minutes
    step_flop_count: floating-point operations in one step of this process
    """
    if config.compile != "auto":
        return config.compile
    step_seconds = max(step_flop_count / ASSUMED_FLOPS, MIN_STEP_SECONDS)
    return (60 * (config.minutes or 0) or (step_count or 0) * step_seconds) >= MIN_SECONDS_TO_COMPILE


def compile_layers(model: nn.Module, device: torch.device) -> None:
    """Compile the Transformer layers and the recurrent gates of `model` in place. It must then run on static batches.

    Layers of one type share their compiled code, and the row count is symbolic, so the compilation time depends neither
    on the depth nor on the number of batch shapes. PyTorch caches the result in `TORCHINDUCTOR_CACHE_DIR`.
    """
    if not _can_compile(device):
        return
    logger.info("Compiling the model, which takes up to a minute the first time. training.compile=false skips it.")
    for module in model.modules():
        if isinstance(module, Cell):
            module.apply_gates = _compile_function(module.apply_gates)  # type: ignore[method-assign]
        elif isinstance(module, TransformerEncoderLayer | TransformerDecoderLayer) and _has_only_fused_attention(
            module
        ):
            module.forward = _compile_function(module.forward)  # type: ignore[method-assign]
            for dropout in module.modules():
                if isinstance(dropout, Dropout) and dropout.is_scheduled:
                    dropout.rate_tensor = torch.tensor(dropout.rate, device=device)


def _has_only_fused_attention(layer: nn.Module) -> bool:
    attentions = [module for module in layer.modules() if isinstance(module, Attention)]
    return all(attention.is_dot_product and not attention.dropout.rate for attention in attentions)


def _compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    from torch.fx.experimental import _config

    # Otherwise two sizes that are equal in the first batch share a symbol, and the next batch recompiles.
    _config.use_duck_shape = False
    return torch.compile(function, dynamic=True)


def _can_compile(device: torch.device) -> bool:
    """Compile a trivial function. Triton needs a C compiler, the Python headers and a recent GPU."""
    try:
        torch.compile(torch.neg)(torch.zeros(2, device=device))
    except Exception as error:  # the exception types are private, and differ for each missing requirement
        logger.warning(f"Training without torch.compile, which failed: {str(error).strip().splitlines()[0]}")
        return False
    return True
