"""A learned bias on the self-attention scores that depends on the distance between query and key."""

import math

import torch
from torch import Tensor, nn

from nmt.ops import BatchLayout


class RelativePositionBias(nn.Module):
    """T5's relative position bias (Raffel et al., 2020, section 2.1), which all layers of a stack share.

        score[head, t, s] += table[bucket(s - t), head]

    Half of the buckets hold one distance each. The others grow logarithmically up to `max_distance`, and greater
    distances share the last one. Unless `causal`, each direction has half of the `bucket_count` buckets.
    """

    def __init__(self, head_count: int, bucket_count: int, max_distance: int, causal: bool) -> None:
        super().__init__()
        self.max_distance, self.causal = max_distance, causal
        self.table = nn.Parameter(torch.randn(bucket_count, head_count))

    def forward(self, layout: BatchLayout) -> Tensor:
        """Return the (heads, queries, keys) bias of the columns of `layout` against all positions up to its last."""
        key_positions = torch.arange(layout.start_position + layout.max_length, device=layout.device)
        buckets = self.compute_buckets(key_positions - layout.step_positions[:, None])
        return nn.functional.embedding(buckets, self.table).permute(2, 0, 1).contiguous()

    def compute_buckets(self, offsets: Tensor) -> Tensor:
        """Return the row of `table` for each of `offsets`, which are key positions minus query positions."""
        bucket_count = len(self.table) if self.causal else len(self.table) // 2
        exact_count = bucket_count // 2
        distances = (-offsets).clamp(min=0) if self.causal else offsets.abs()
        log_ratios = (distances.clamp(min=exact_count).float() / exact_count).log()
        log_buckets = log_ratios / math.log(self.max_distance / exact_count) * (bucket_count - exact_count)
        buckets = (distances.clamp(max=exact_count) + log_buckets.long()).clamp(max=bucket_count - 1)
        return buckets if self.causal else buckets + (offsets > 0) * bucket_count
