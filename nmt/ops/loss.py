"""Fused output projection and cross-entropy, which never materializes the full (tokens, vocab) logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from nmt.ops import kernels
from nmt.ops.batch_layout import round_up
from nmt.ops.matmul import add_weight_gradient, apply_linear
from nmt.ops.softmax import MASK_VALUE

CPU_CHUNK_ROWS = 512  # A chunk's logits fit in the CPU cache.
GPU_CHUNK_ROWS = 8192
SAMPLE_MULTIPLE = 512  # Limits the number of distinct matmul shapes.


def cross_entropy(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    label_smoothing: float = 0.0,
    negative_sample_count: int = 0,
    r_drop_weight: float = 0.0,
    row_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the summed label-smoothed cross-entropy of softmax(hidden_states W^T + b), and the target log-probs.

    hidden_states:         (rows, dim); rows beyond `len(targets)` are padding
    targets:               (tokens,) token ids
    negative_sample_count: sampled softmax over the ids in `targets` plus about this many others; 0 disables it
    r_drop_weight:         weight of the R-Drop KL gradient between rows 2i and 2i + 1; 0 disables it
    row_mask:              (tokens,) rows where it is False add nothing to the loss, and have a log-probability of 0
    The (tokens,) log-probabilities are not differentiable.
    """
    # loss = log-sum-exp(logits) - (1 - smoothing) logits[target] - smoothing mean(logits)
    # The last term is linear, so it needs no pass over the logits.
    if row_mask is not None:
        hidden_states = hidden_states * row_mask[:, None]
    token_states, output_layer = hidden_states[: len(targets)], (weight, bias, targets)
    if negative_sample_count:
        output_layer = _sample_output_layer(token_states, weight, bias, targets, negative_sample_count)
    loss, log_probs = _CrossEntropyFunction.apply(
        hidden_states,
        *output_layer,
        row_mask,
        1 - label_smoothing,
        r_drop_weight,
        kernels.can_use_cpu_kernels(hidden_states),
        torch.is_grad_enabled(),
    )
    if label_smoothing:
        dtype = (
            torch.float32 if token_states.dtype == torch.float16 else token_states.dtype
        )  # a sum over the batch can overflow fp16
        token_count = len(targets) if row_mask is None else row_mask.sum()
        mean_logits = token_states.sum(0, dtype=dtype) @ weight.mean(0, dtype=dtype) + token_count * bias.mean(
            dtype=dtype
        )
        loss = loss - label_smoothing * mean_logits
    return loss, log_probs


def _sample_output_layer(
    hidden_states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, negative_sample_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a sampled `(weight, bias)` with an unbiased estimate of sum(exp(logits)), and `targets` remapped to it.

    Priority sampling (Duffield et al., 2007) selects the tokens with the largest importance / uniform. Given the
    highest unselected priority, a token's inclusion probability is min(1, importance / priority); its bias is
    corrected for that.
    """
    sample_size = round_up(len(targets.unique()) + negative_sample_count, SAMPLE_MULTIPLE)
    if sample_size >= len(weight):
        return weight, bias, targets
    with torch.no_grad():  # Importance is the square root of a token's probability under the mean hidden state.
        log_importance = (weight @ hidden_states.mean(dim=0) + bias).float().nan_to_num(0, 0, 0) / 2
        log_importance[targets] = torch.inf
        priorities, token_ids = (log_importance - (1 - torch.rand_like(log_importance)).log()).topk(sample_size + 1)
        token_ids = token_ids[:-1].sort().values
        bias_correction = (priorities[-1] - log_importance[token_ids]).clamp(min=0).to(bias.dtype)
    return weight.index_select(0, token_ids), bias[token_ids] + bias_correction, torch.searchsorted(token_ids, targets)


class _CrossEntropyFunction(torch.autograd.Function):
    """Computes each chunk's gradients in the forward pass, while its probabilities are still in the cache."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden_states: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        row_mask: Tensor | None,
        confidence: float,
        r_drop_weight: float,
        use_cpu_kernel: bool,
        needs_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        vocab_size, chunk_size = len(weight), CPU_CHUNK_ROWS if hidden_states.is_cpu else GPU_CHUNK_ROWS
        if padding_size := -vocab_size % kernels.LANES:  # SIMD kernels and tensor cores need an aligned size.
            lowest_logit = max(MASK_VALUE, torch.finfo(bias.dtype).min / 2)
            weight, bias = pad(weight, (0, 0, 0, padding_size)), pad(bias, (0, padding_size), value=lowest_logit)
        compute_softmax_gradient: Callable[..., tuple[Tensor, Tensor]] = _compute_softmax_gradient
        if use_cpu_kernel:
            from nmt.ops.kernels.softmax import compute_softmax_gradient
        d_weight = torch.zeros_like(weight) if needs_gradient and ctx.needs_input_grad[1] else None
        if needs_gradient:
            d_hidden_states, d_bias = torch.zeros_like(hidden_states), torch.zeros_like(bias)
            ctx.gradients = d_hidden_states, None if d_weight is None else d_weight[:vocab_size], d_bias[:vocab_size]
        target_logits, log_sum_exps = [], []
        for start in range(0, len(targets), chunk_size):
            x, target_ids = hidden_states[start : start + chunk_size], targets[start : start + chunk_size]
            logits = apply_linear(x, weight, bias)
            target_logits.append(logits[: len(target_ids)].gather(1, target_ids[:, None])[:, 0])
            if row_mask is None:
                log_sum_exp, column_sums = compute_softmax_gradient(logits[: len(target_ids)], target_ids, confidence)
            else:  # The hidden states of masked rows are zero, so only the bias gradient needs the mask.
                log_sum_exp, column_sums = _compute_softmax_gradient(
                    logits, target_ids, confidence, row_mask[start : start + chunk_size]
                )
            log_sum_exps.append(log_sum_exp)
            if needs_gradient:
                logits[len(target_ids) :] = 0  # `logits` now holds d loss / d logits.
                if r_drop_weight:  # With the paired row's distribution q held constant, the KL gradient is p - q.
                    even_rows, odd_rows = logits[: len(target_ids)].unflatten(0, (-1, 2)).unbind(dim=1)
                    difference = even_rows - odd_rows
                    even_rows.add_(difference, alpha=r_drop_weight)
                    odd_rows.sub_(difference, alpha=r_drop_weight)
                d_hidden_states[start : start + chunk_size] = apply_linear(logits, weight.T)
                if d_weight is not None:
                    add_weight_gradient(d_weight, logits, x)
                d_bias += column_sums
        log_sum_exp = torch.cat(log_sum_exps)
        target_logit = torch.cat(target_logits).to(log_sum_exp.dtype)
        if row_mask is not None:
            log_sum_exp, target_logit = log_sum_exp * row_mask, target_logit * row_mask
        ctx.mark_non_differentiable(log_probs := target_logit - log_sum_exp)
        return (log_sum_exp - confidence * target_logit).sum(), log_probs

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (None if gradient is None else gradient * d_loss for gradient in ctx.gradients)
        return *gradients, None, None, None, None, None, None


def _compute_softmax_gradient(
    logits: Tensor, targets: Tensor, confidence: float, row_mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Overwrite `logits` (rows, vocab) with softmax(logits) - confidence * one_hot(targets).

    Return each row's log-sum-exp, and the column sums of the result over the rows that `row_mask` selects.
    """
    accumulation_dtype = torch.promote_types(logits.dtype, torch.float32)
    max_logits, max_indices = logits.max(dim=1, keepdim=True)
    probs = torch.softmax(logits, dim=1, out=logits)
    log_sum_exps = max_logits.to(accumulation_dtype) - probs.gather(1, max_indices).to(accumulation_dtype).log()
    probs.scatter_(1, targets[:, None], probs.gather(1, targets[:, None]) - confidence)
    return log_sum_exps[:, 0], probs.sum(dim=0) if row_mask is None else row_mask.to(probs.dtype) @ probs
