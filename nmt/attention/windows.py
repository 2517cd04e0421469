"""Attention windows, which select the positions that a query attends to and normalize their scores to weights."""

from typing import ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from nmt.config import ComponentConfig, Fraction, Registry
from nmt.ops import MASK_VALUE, Linear, softmax

WINDOWS: Registry["Window"] = Registry("window")


class WindowContext(NamedTuple):
    """The inputs of `Window.weigh` other than the scores."""

    offsets: Tensor  # as in `Window.forward`
    steps: Tensor  # (queries, 1) each query's position
    groups: Tensor | None  # (batch, 1, 1, keys) the word index of each key, as in `NestedLayout`
    history: Tensor | None  # the history that the previous call to `Window.weigh` returned


@WINDOWS.register("global")
class Window(nn.Module):
    """Global attention (Bahdanau et al., 2015; Luong et al., 2015), and the base class of all windows.

        weights = softmax over all positions s of scores[s]

    Scores and weights are (batch, heads, queries, keys), here and in all subclasses. `query_dim` is per head.
    """

    Options: ClassVar[type[ComponentConfig]] = ComponentConfig
    half_width: int | None = None
    """If set, positions further than this from the result of `centre` are masked."""

    def __init__(self, options: ComponentConfig, query_dim: int) -> None:
        super().__init__()

    def centre(self, queries: Tensor, steps: Tensor, last_positions: Tensor) -> Tensor:
        """Return the window center of each query: by default, its position, limited to `last_positions`.

        queries:        (batch, heads, queries, query_dim)
        steps:          the position of each query
        last_positions: the last position that each query may attend to
        `steps`, `last_positions` and the result broadcast to (batch, heads, queries, 1).
        """
        return torch.minimum(steps, last_positions)

    def forward(self, scores: Tensor, offsets: Tensor) -> Tensor:
        """Return the weights, in the shape of `scores`.

        scores:  (batch, heads, queries, keys), about `MASK_VALUE` at masked keys
        offsets: the position of each key, minus the window center if `half_width` is set
        """
        return softmax(scores)

    def weigh(self, scores: Tensor, context: WindowContext) -> tuple[Tensor, Tensor | None]:
        """Return the weights, in the shape of `scores`, and the history for the next call.

        A window that needs more than the offsets overrides this. The contract:

        - `scores` is (batch, heads, queries, keys), and a call has any number of consecutive queries. Teacher forcing
          passes all queries at once, except in a recurrent time loop; search passes one query per call. Both must
          give the same weights, so a query's weights may depend only on itself and on earlier queries.
        - `context.history` is None in a sentence's first call, and then the history that the previous call returned.
          Each layer and each hop has a separate one. It is a tensor or a tuple of tensors whose first axis is the
          batch, because search reorders it. Keep no state on the module, and do not modify the history in place.
        - The keys are all positions from 0, in order. In `decoder.self_attention` their number grows with each call,
          so pad a per-key history to `scores.size(-1)`.
        - Masked keys have very low scores, and must get weight 0.
        - A per-feature score adds a leading axis to `scores`. A history with as many axes may keep that order.
        """
        return self(scores, context.offsets), None


@WINDOWS.register("local-m")
class LocalMonotonicWindow(Window):
    """Local attention around the target position t (Luong et al., 2015, section 3.2).

    weights_t = softmax over s in [p - D, p + D] of scores[t, s], where p = min(t, the last position)
    """

    class Options(ComponentConfig):
        half_width: PositiveInt = 10
        """D: the number of tokens on each side of the window center."""

    def __init__(self, options: Options, query_dim: int) -> None:
        super().__init__(options, query_dim)
        self.half_width = options.half_width


@WINDOWS.register("local-p")
class LocalPredictiveWindow(LocalMonotonicWindow):
    """Local attention around a predicted position, with Gaussian weighting (Luong et al., 2015, section 3.2).

        p = S sigmoid(v . tanh(W q)), where S is the last position of the sentence
        alpha = softmax over s in [p - D, p + D] of scores[s]
        weights[s] = alpha[s] exp(-(s - p)^2 / (2 sigma^2)), where sigma = D / 2

    W: (dim, query_dim); v: (dim,), where dim is half of `query_dim`
    """

    def __init__(self, options: LocalMonotonicWindow.Options, query_dim: int) -> None:
        super().__init__(options, query_dim)
        dim = (query_dim + 1) // 2
        self.w = Linear(query_dim, dim, bias=False)
        self.v = nn.Parameter(torch.randn(dim) * 0.1 / dim**0.5)  # initial centers are near S / 2
        self.sigma = options.half_width / 2

    def centre(self, queries: Tensor, steps: Tensor, last_positions: Tensor) -> Tensor:
        logit = (self.w(queries).tanh() @ self.v).unsqueeze(-1)
        return last_positions * logit.to(last_positions.dtype).sigmoid()

    def forward(self, scores: Tensor, offsets: Tensor) -> Tensor:
        return softmax(scores) * torch.exp(-(offsets**2) / (2 * self.sigma**2))


@WINDOWS.register("hard")
class HardAttentionWindow(Window):
    """Stochastic hard attention, trained with REINFORCE (Xu et al., 2015, section 4.1).

    training:  weights = one_hot(s), where s ~ softmax(scores); with probability `soft_share`, softmax(scores)
    inference: weights = one_hot(argmax(scores))
    """

    class Options(ComponentConfig):
        reward_weight: NonNegativeFloat = 0.1
        """Weight of the REINFORCE term."""
        entropy_weight: NonNegativeFloat = 0.01
        """Weight of the entropy bonus."""
        soft_share: Fraction = 0.5
        """Probability that training uses the expected context vector instead of a sample, to reduce variance."""
        baseline_decay: Fraction = 0.9
        """Decay per batch of the moving average that serves as the reward baseline."""

    baseline: Tensor

    def __init__(self, options: Options, query_dim: int) -> None:
        super().__init__(options, query_dim)
        self.options = options
        self.register_buffer("baseline", torch.zeros(()))

    def forward(self, scores: Tensor, offsets: Tensor) -> Tensor:
        if not self.training:
            return _encode_argmax_one_hot(scores)
        gumbel_noise = -torch.log(-torch.log(torch.rand_like(scores).clamp(min=1e-20)))
        is_soft = torch.rand_like(scores[..., :1]) < self.options.soft_share
        return torch.where(is_soft, softmax(scores), _encode_argmax_one_hot(scores + gumbel_noise))

    @staticmethod
    def compute_sample_statistics(scores: Tensor, weights: Tensor) -> Tensor:
        """Return (..., queries, 2): the log-probability of the sample in `weights` (0 if soft), and the entropy."""
        log_probs = scores.log_softmax(dim=-1)
        sampled_log_prob = (log_probs * (weights == 1)).sum(dim=-1)
        entropy = -(log_probs.exp() * log_probs.clamp(min=-100)).sum(dim=-1)
        return torch.stack([sampled_log_prob, entropy], dim=-1)

    def compute_reinforce_loss(self, statistics: Tensor, rewards: Tensor) -> Tensor:
        """Return the loss, summed over the batch, and update the baseline.

            loss = -reward_weight (reward - baseline) log p(positions) - entropy_weight entropy

        statistics: (batch, 2) from `compute_sample_statistics`, summed over each sentence
        rewards:    (batch,) the log-likelihood per token of each sentence
        """
        log_prob, entropy = statistics.unbind(dim=1)
        mean_reward = rewards.mean().to(self.baseline.dtype)
        baseline = torch.where(self.baseline == 0, mean_reward, self.baseline)  # the first batch initializes it
        new_baseline = torch.lerp(mean_reward, baseline, self.options.baseline_decay)
        self.baseline.copy_(torch.where(new_baseline.isfinite(), new_baseline, self.baseline))
        reinforce = ((rewards - baseline) * log_prob).sum()
        return -self.options.reward_weight * reinforce - self.options.entropy_weight * entropy.sum()


def _encode_argmax_one_hot(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(dim=-1, keepdim=True), 1)


@WINDOWS.register("attention-over-attention")
class AttentionOverAttention(Window):
    """Attention over attention (Cui et al., 2017), restricted to the steps j <= t so that it is causal.

        alpha_j = softmax over s of M[j, s]
        beta_t[j] = mean over s of softmax over j <= t of M[j, s]
        weights_t = sum over j <= t of beta_t[j] alpha_j

    M: (steps, keys) the scores of all steps up to t, which are also the history
    """

    def weigh(self, scores: Tensor, context: WindowContext) -> tuple[Tensor, Tensor | None]:
        all_scores = scores if context.history is None else torch.cat([context.history, scores], dim=2)
        return self.compute_step_weights(all_scores, context.steps), all_scores

    def compute_step_weights(self, scores: Tensor, steps: Tensor) -> Tensor:
        """Return the (..., queries, keys) weights.

        scores: (..., steps, keys) M
        steps:  (queries, 1) the position t of each query
        """
        is_unmasked = (scores[..., :1, :] > MASK_VALUE / 2).unsqueeze(-2)  # (..., 1, 1, keys)
        is_future = torch.arange(scores.size(-2), device=scores.device) > steps  # (t, j)
        betas = []
        for block in is_future.split(16):  # `column_weights` is (..., t, j, keys): too large for all t at once
            column_weights = torch.where(block[..., None], MASK_VALUE, scores.unsqueeze(-3)).softmax(dim=-2)
            betas.append((column_weights * is_unmasked).sum(dim=-1) / is_unmasked.sum(dim=-1).clamp(min=1))
        return torch.cat(betas, dim=-2) @ softmax(scores)


@WINDOWS.register("nested")
class NestedWindow(Window):
    """Attention over words, and over the characters of each word (Ji et al., 2017).

        weights[token] = alpha[token], where alpha = softmax over all tokens
        weights[c] = (sum of alpha over the tokens of c's word) (softmax over the characters of that word)[c]

    The weights of each level sum to 1, so the context is the sum of a token context and a character context.
    Without character keys, this is the global window.
    """

    def weigh(self, scores: Tensor, context: WindowContext) -> tuple[Tensor, Tensor | None]:
        weights = softmax(scores) if context.groups is None else self.compute_nested_weights(scores, context.groups)
        return weights, None

    def compute_nested_weights(self, scores: Tensor, groups: Tensor) -> Tensor:
        """Return the weights for `scores`. `groups` is (batch, 1, 1, keys), with at least one character per word."""
        is_character = groups < 0
        word_indices = torch.where(is_character, ~groups, groups).expand_as(scores)
        alpha = softmax(torch.where(is_character, MASK_VALUE, scores))
        character_scores = torch.where(is_character, scores, MASK_VALUE)
        max_scores = torch.full_like(character_scores, MASK_VALUE).scatter_reduce(
            -1, word_indices, character_scores.detach(), "amax"
        )
        exponentials = (character_scores - max_scores.gather(-1, word_indices)).exp()
        word_weights, denominators = (
            torch.zeros_like(terms).scatter_add(-1, word_indices, terms) for terms in (alpha, exponentials)
        )
        # The largest exponential of each word is 1, so the clamp affects only unused word indices.
        return alpha + exponentials * (word_weights / denominators.clamp(min=1)).gather(-1, word_indices)
