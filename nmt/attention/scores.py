"""Attention score functions.

In the formulas, q is a (query_dim,) query, k is a (key_dim,) key, and s is the position of k.
"""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from nmt.config import ComponentConfig, Registry
from nmt.ops import Linear
from nmt.ops.attention import compute_additive_scores, compute_dot_scores, compute_weighted_sum

SCORES: Registry["Score"] = Registry("score")


class Score(nn.Module):
    """The base class of score functions, which score each key for each query.

    `query_dim` and `key_dim` are per head. The leading axes (batch, heads) are batch axes.
    """

    Options: ClassVar[type[ComponentConfig]] = ComponentConfig
    needs_equal_widths: ClassVar[bool] = False
    """Whether the score requires `query_dim` == `key_dim`."""

    def __init__(self, options: ComponentConfig, query_dim: int, key_dim: int) -> None:
        super().__init__()

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        """Return the query-independent part of the computation. It runs once per sentence.

        keys:      (rows, kv_heads, key_dim); the result may have another last dimension
        positions: (rows,) the position of each key in its sentence
        """
        return keys

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the (..., queries, keys) scores, before masking and softmax.

        queries: (..., queries, query_dim)
        keys:    (..., keys, dim), from `prepare`
        """
        raise NotImplementedError

    def mix(self, weights: Tensor, values: Tensor) -> Tensor:
        """Return (..., queries, dim): the sum of (..., keys, dim) `values` under (..., queries, keys) `weights`."""
        return compute_weighted_sum(weights, values)


class DotProductScore(Score):
    """The base class of the scores that the fused attention op supports.

    score(q, k) = scale q . prepare(k)
    """

    scale = 1.0

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores = compute_dot_scores(queries, keys)
        return scores if self.scale == 1 else scores * self.scale


def _create_vector_parameter(dim: int, norm: float = 1.0) -> nn.Parameter:
    """Return a (dim,) Gaussian parameter whose Euclidean norm is about `norm`."""
    return nn.Parameter(torch.randn(dim) * norm / dim**0.5)


@SCORES.register("dot")
class DotScore(DotProductScore):
    """The dot product (Luong et al., 2015, section 3.1).

    score(q, k) = q . k
    """

    needs_equal_widths = True


@SCORES.register("scaled-dot")
class ScaledDotScore(DotProductScore):
    """The scaled dot product (Vaswani et al., 2017, section 3.2.1).

    score(q, k) = q . k / sqrt(key_dim)
    """

    needs_equal_widths = True

    def __init__(self, options: ComponentConfig, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        self.scale = key_dim**-0.5


@SCORES.register("general")
class GeneralScore(DotProductScore):
    """The bilinear score (Luong et al., 2015, section 3.1).

        score(q, k) = q . W k

    W: (query_dim, key_dim)
    """

    def __init__(self, options: ComponentConfig, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        self.w = Linear(key_dim, query_dim, bias=False)
        nn.init.normal_(self.w.weight, std=(query_dim * key_dim) ** -0.5)  # initial scores have about unit variance

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        return self.w(keys)


@SCORES.register("additive")
@SCORES.register("concat")
class AdditiveScore(Score):
    """The additive score (Bahdanau et al., 2015, appendix A.1.2).

        score(q, k) = v . tanh(W q + U k)

    W: (dim, query_dim); U: (dim, key_dim); v: (dim,)
    The concat score of Luong et al. (2015), v . tanh(W_a [q; k]), is the same function with W_a = [W U].
    """

    class Options(ComponentConfig):
        dim: PositiveInt | None = None
        """Dimension of the hidden layer. Defaults to half the query dimension."""

    def __init__(self, options: Options, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        dim = options.dim or (query_dim + 1) // 2
        self.w = Linear(query_dim, dim, bias=False)
        self.u = Linear(key_dim, dim, bias=False)
        self.v = _create_vector_parameter(dim)

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        return self.u(keys)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        return compute_additive_scores(self.w(queries), keys, self.v)


@SCORES.register("location")
class LocationScore(DotProductScore):
    """The location-based score, which ignores the content of the key (Luong et al., 2015, section 3.1).

        score(q, s) = (W q)[s]

    W: (positions, query_dim)
    """

    class Options(ComponentConfig):
        positions: PositiveInt = 256
        """Number of rows of W. Later positions use the last row."""

    def __init__(self, options: Options, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        self.w = nn.Embedding(options.positions, query_dim)
        nn.init.normal_(self.w.weight, std=query_dim**-0.5)

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        position_rows = self.w(positions.clamp(max=self.w.num_embeddings - 1))
        return position_rows[:, None].expand(-1, keys.size(1), -1)


@SCORES.register("cosine")
class CosineScore(Score):
    """Cosine similarity, with an inverse temperature that the query predicts (Graves et al., 2014, section 3.3.1).

        score(q, k) = beta cos(q, k), where beta = softplus(w . q + b)

    w: (query_dim,); b: a scalar
    """

    needs_equal_widths = True

    def __init__(self, options: ComponentConfig, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        self.w = nn.Parameter(torch.zeros(query_dim))
        self.b = nn.Parameter(torch.tensor(query_dim**0.5))  # initial scores have the scale of a scaled dot product

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        return normalize(keys, dim=-1, eps=1e-6)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        beta = softplus(queries @ self.w + self.b).unsqueeze(-1)
        return beta * compute_dot_scores(normalize(queries, dim=-1, eps=1e-6), keys)


@SCORES.register("tensor")
class BilinearTensorScore(Score):
    """A nonlinear combination of several bilinear forms, from coupled attention (Wang et al., 2017).

        score(q, k) = v . tanh([k . G_1 q, ..., k . G_n q])

    G_i: (key_dim, query_dim); v: (n,), where n is `slices`
    """

    class Options(ComponentConfig):
        slices: PositiveInt = 4
        """Number of bilinear forms."""

    def __init__(self, options: Options, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        self.g = Linear(query_dim, options.slices * key_dim, bias=False)
        nn.init.normal_(self.g.weight, std=(query_dim * key_dim) ** -0.5)
        # tanh bounds a score by sum |v|, which must be large enough for a peaked softmax.
        self.v = nn.Parameter(torch.full((options.slices,), 4 / options.slices))

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        projected = self.g(queries).unflatten(-1, (len(self.v), -1)).flatten(-3, -2)  # (queries * slices, dim)
        bilinear_scores = (projected @ keys.mT).unflatten(-2, (-1, len(self.v)))  # (queries, slices, keys)
        return (bilinear_scores.tanh() * self.v[:, None]).sum(dim=-2)


@SCORES.register("per-feature")
class PerFeatureScore(Score):
    """Multi-dimensional attention, with a score and a weight for each feature of the value (Shen et al., 2018).

        score(q, k) = V tanh(W q + U k + b)

    W: (dim, query_dim); U: (dim, key_dim); V: (key_dim, dim)
    Scores and weights are (key_dim, ..., queries, keys). Windows broadcast over the additional first axis.
    """

    class Options(ComponentConfig):
        dim: PositiveInt | None = None
        """Dimension of the hidden layer. Defaults to a quarter of the query dimension."""

    def __init__(self, options: Options, query_dim: int, key_dim: int) -> None:
        super().__init__(options, query_dim, key_dim)
        dim = options.dim or (query_dim + 3) // 4
        self.w = Linear(query_dim, dim, bias=False)
        self.u = Linear(key_dim, dim)
        self.v = Linear(dim, key_dim, bias=False)
        # All rows of V start equal. Independent rows would give W and U conflicting gradients.
        self.v.weight.data[:] = _create_vector_parameter(dim, norm=2).data

    def prepare(self, keys: Tensor, positions: Tensor) -> Tensor:
        return self.u(keys)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self.v((self.w(queries).unsqueeze(-2) + keys.unsqueeze(-3)).tanh_()).movedim(-1, 0)

    def mix(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights.movedim(0, -1) * values.unsqueeze(-3)).sum(dim=-2)
