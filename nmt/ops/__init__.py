"""The batch layout and the optimized primitives from which all models are built."""

from nmt.ops.batch_layout import BatchLayout, TimeMajorLayout
from nmt.ops.deferred_gradients import defer_gradients
from nmt.ops.dropout import Dropout
from nmt.ops.linear import Linear
from nmt.ops.loss import cross_entropy
from nmt.ops.norm import LayerNorm, RMSNorm
from nmt.ops.pytree import select_batch_rows
from nmt.ops.softmax import MASK_VALUE, softmax

__all__ = [
    "MASK_VALUE",
    "BatchLayout",
    "Dropout",
    "LayerNorm",
    "Linear",
    "RMSNorm",
    "TimeMajorLayout",
    "cross_entropy",
    "defer_gradients",
    "select_batch_rows",
    "softmax",
]
