"""Attention weights and auxiliary losses of a forward pass. The caller owns them: modules store no outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nmt.attention.windows import HardAttentionWindow
from nmt.ops import BatchLayout, TimeMajorLayout


@dataclass
class AttentionOutputs:
    """Collects the secondary outputs of a forward pass. Weights are stored only if `need_weights` is set."""

    need_weights: bool = False
    weights: dict[str, Tensor] = field(default_factory=dict)
    """(rows, hops, heads, keys) by name: `cross.N`, `encoder.N` or `decoder.N` for layer N."""
    hierarchical_weights: dict[str, Tensor] = field(default_factory=dict)
    """(batch, ...) by name: the attention weights of an encoder over its document context or memory slots."""
    hard_attention_samples: dict[HardAttentionWindow, tuple[Tensor, BatchLayout]] = field(default_factory=dict)
    """(rows, 2) for each hard window in training; see `HardAttentionWindow.compute_sample_statistics`."""
    penalties: dict[str, Tensor] = field(default_factory=dict)
    """Named terms of the loss, summed over the batch."""
    encoder_output: Any = None
    """The `EncoderOutput` before pooling."""

    def merge_steps(
        self, steps: list["AttentionOutputs"], time_major_layout: TimeMajorLayout, layout: BatchLayout
    ) -> None:
        """Store the outputs of the `steps` of a recurrent loop, concatenated into the rows of `layout`."""
        for name, last_weights in steps[-1].weights.items():
            # An LSTMN cell attends to its previous states, so its key count grows at each step.
            weights = [_pad_key_axis(step.weights[name], last_weights.size(-1)) for step in steps]
            self.weights[name] = time_major_layout.concatenate_steps(weights)
        for window in steps[-1].hard_attention_samples:
            self.hard_attention_samples[window] = (
                time_major_layout.concatenate_steps([step.hard_attention_samples[window][0] for step in steps]),
                layout,
            )

    def compute_auxiliary_losses(self, log_probs: Tensor, target_layout: BatchLayout) -> dict[str, Tensor]:
        """Return the loss terms other than cross-entropy by name, given the (tokens,) `log_probs` of the target."""
        losses = dict(self.penalties)
        if self.hard_attention_samples:
            rewards = target_layout.pad_rows(log_probs).sum(dim=1) / target_layout.lengths
            terms = [
                window.compute_reinforce_loss(layout.pad_rows(statistics).sum(dim=1), rewards)
                for window, (statistics, layout) in self.hard_attention_samples.items()
            ]
            losses["reinforce"] = torch.stack(terms).sum()
        return losses


def get_cross_attention_weights[Weights](weights: Mapping[str, Weights]) -> list[Weights]:
    """Return the cross-attention entries of `weights`, one per decoder layer, first layer first."""
    return [layer_weights for name, layer_weights in weights.items() if name.startswith("cross")]


def _pad_key_axis(weights: Tensor, key_count: int) -> Tensor:
    return torch.nn.functional.pad(weights, (0, key_count - weights.size(-1)))
