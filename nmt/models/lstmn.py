"""The long short-term memory-network: an LSTM with attention over its previous states (Cheng et al., 2016)."""

import torch
from torch import Tensor, nn

from nmt.ops import Linear
from nmt.ops.cells import LSTM, CellState


class LSTMN(LSTM):
    """An LSTM cell whose step starts from a weighted sum of all previous states (Cheng et al., 2016).

        weights = softmax over i < t of v . tanh(W_h h_i + W_x x_t + W_m attended_h_{t-1})
        attended_h_t, attended_c_t = sum over i of weights_i (h_i, c_i)
        h_t, c_t = LSTM(x_t, attended_h_t, attended_c_t)

    The state holds h and attended_h, each (batch, dim); the memory tape of [h; c], (batch, steps, 2 * dim); the keys
    W_h h; and the last weights. The tape begins with the initial state, so that the first step has a key.
    """

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__(input_dim, dim)
        attention_dim = (dim + 3) // 4
        self.project = Linear(input_dim, 4 * dim + attention_dim)  # the gates' input weights, then W_x
        nn.init.ones_(self.project.bias[dim : 2 * dim])
        self.w_h = Linear(dim, attention_dim, bias=False)
        self.w_m = Linear(dim, attention_dim, bias=False)
        self.v = nn.Parameter(torch.randn(attention_dim) / attention_dim**0.5)

    def init_state(self, vectors: Tensor) -> CellState:
        h = vectors[:, : self.dim]
        return h, h, vectors[:, None], self.w_h(h)[:, None], vectors[:, :0]

    def forward(self, projected: Tensor, state: CellState) -> CellState:
        _, attended_h, tape, keys, _ = state
        gates, query = projected.split([4 * self.dim, len(self.v)], dim=1)
        scores = (keys + (query + self.w_m(attended_h))[:, None]).tanh_() @ self.v
        weights = scores.softmax(dim=1, dtype=torch.promote_types(scores.dtype, torch.float32))
        attended_h, attended_c = (weights.to(tape.dtype)[:, None] @ tape)[:, 0].chunk(2, dim=1)
        h, c = super().forward(gates, (attended_h, attended_c))
        tape = torch.cat([tape, torch.cat([h, c], dim=1)[:, None]], dim=1)
        return h, attended_h, tape, torch.cat([keys, self.w_h(h)[:, None]], dim=1), weights

    @staticmethod
    def get_attention_weights(state: CellState) -> Tensor:
        """Return the (batch, steps) weights in `state`, with the initial state's moved to the current position."""
        return state[-1].roll(-1, dims=1)
