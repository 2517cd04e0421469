"""Compare each attention mechanism with the formula of its paper, implemented as a loop over one sentence."""

import math

import pytest
import torch
from torch import cat, stack, tanh
from torch.nn.functional import softplus
from torch.testing import assert_close

from nmt.attention import SCORES, WINDOWS, Attention, AttentionConfig, AttentionOutputs
from nmt.config import parse_config
from nmt.ops import BatchLayout
from tests.model_factories import CPU

DIM = 8
SOURCE_LENGTHS, TARGET_LENGTHS = [4, 23, 1], [7, 3, 18]


def compute_softmax(scores):
    exponentials = [torch.exp(score - max(scores)) for score in scores]
    return stack(exponentials) / sum(exponentials)


def compute_weighted_sum(weights, values):
    return sum(weight * value for weight, value in zip(weights, values, strict=True))


def build_attention(**settings):
    torch.manual_seed(0)
    attention = Attention(parse_config(AttentionConfig, settings), "cross.0", DIM, DIM).double().eval()
    for parameter in attention.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return attention


def run_attention(attention, outputs=None):
    """Run `attention` on a ragged batch. Yield each sentence's queries, memory, contexts and weights."""
    source, target = BatchLayout(SOURCE_LENGTHS, CPU), BatchLayout(TARGET_LENGTHS, CPU)
    memory, queries = (torch.randn(layout.row_count, DIM, dtype=torch.double) for layout in (source, target))
    outputs = outputs or AttentionOutputs(need_weights=True)
    contexts, _ = attention(queries, target, attention.prepare_key_values(memory, memory, source), outputs)
    target_tensors = (rows.split(TARGET_LENGTHS) for rows in (queries, contexts, outputs.weights["cross.0"]))
    for h, q, context, weights in zip(memory.split(SOURCE_LENGTHS), *target_tensors, strict=True):
        yield q, h, context, weights[..., : len(h)]


def assert_matches_formula(attention, compute_expected_weights):
    """Assert that the weights and contexts of each step t follow `compute_expected_weights(t, queries, memory)`."""
    for queries, memory, contexts, weights in run_attention(attention):
        for t in range(len(queries)):
            expected = compute_expected_weights(t, queries, memory)
            assert_close(weights[t, 0, 0], expected)
            assert_close(contexts[t], compute_weighted_sum(expected, memory))


SCORE_FORMULAS = {
    "dot": lambda score, q, k, s: q @ k,
    "scaled-dot": lambda score, q, k, s: q @ k / math.sqrt(DIM),
    "general": lambda score, q, k, s: q @ score.w.weight @ k,
    "additive": lambda score, q, k, s: score.v @ tanh(score.w.weight @ q + score.u.weight @ k),
    "concat": lambda score, q, k, s: score.v @ tanh(cat([score.w.weight, score.u.weight], dim=1) @ cat([q, k])),
    "location": lambda score, q, k, s: (score.w.weight @ q)[s],
    "cosine": lambda score, q, k, s: softplus(score.w @ q + score.b) * (q @ k) / (q.norm() * k.norm()),
    "tensor": lambda score, q, k, s: score.v @ tanh(stack([k @ g @ q for g in score.g.weight.split(DIM)])),
}


def test_every_built_in_component_has_a_reference_formula():
    def get_built_in_names(registry):
        return {name for name in registry if registry[name].__module__.startswith("nmt.")}

    assert get_built_in_names(SCORES) == {*SCORE_FORMULAS, "per-feature"}
    # `nested` works only with its encoder, and is checked in tests/models/test_structured_inputs.py.
    assert get_built_in_names(WINDOWS) - {"nested"} == {
        "global",
        "local-m",
        "local-p",
        "hard",
        "attention-over-attention",
    }


@pytest.mark.parametrize("name", SCORE_FORMULAS)
def test_score_matches_formula(name):
    attention, formula = build_attention(score=name), SCORE_FORMULAS[name]
    assert_matches_formula(
        attention, lambda t, q, h: compute_softmax([formula(attention.score, q[t], k, s) for s, k in enumerate(h)])
    )


def test_per_feature_score_matches_formula():
    attention = build_attention(score="per-feature")
    score = attention.score
    for queries, memory, contexts, weights in run_attention(attention):
        for t, q in enumerate(queries):
            scores = [score.v.weight @ tanh(score.w.weight @ q + score.u.weight @ k + score.u.bias) for k in memory]
            per_feature = stack([compute_softmax([key_scores[f] for key_scores in scores]) for f in range(DIM)])
            assert_close(contexts[t], stack([per_feature[f] @ memory[:, f] for f in range(DIM)]))
            assert_close(weights[t, 0, 0], per_feature.mean(dim=0))


def compute_window_weights(q, memory, center, half_width):
    positions = [s for s in range(len(memory)) if abs(s - center) <= half_width]
    weights = torch.zeros(len(memory), dtype=torch.double)
    weights[positions] = compute_softmax([q @ memory[s] for s in positions])
    return weights


@pytest.mark.parametrize("half_width", [1, 2, 10])  # 1 and 2 make `gather_window` crop the long sentence
def test_local_m_matches_formula(half_width):
    attention = build_attention(score="dot", window={"type": "local-m", "half_width": half_width})
    assert_matches_formula(attention, lambda t, q, h: compute_window_weights(q[t], h, min(t, len(h) - 1), half_width))


@pytest.mark.parametrize("half_width", [1, 2, 10])
def test_local_p_matches_formula(half_width):
    attention = build_attention(score="dot", window={"type": "local-p", "half_width": half_width})

    def compute_expected_weights(t, queries, memory):
        p = (len(memory) - 1) * torch.sigmoid(attention.window.v @ tanh(attention.window.w.weight @ queries[t]))
        gaussian = stack([torch.exp(-((s - p) ** 2) / (2 * (half_width / 2) ** 2)) for s in range(len(memory))])
        return compute_window_weights(queries[t], memory, p, half_width) * gaussian

    assert_matches_formula(attention, compute_expected_weights)


@pytest.mark.parametrize("scale", [-1000, 1000])
def test_local_p_center_is_within_sentence_bounds(scale):
    attention = build_attention(score="dot", window={"type": "local-p", "half_width": 1})
    attention.window.v.data *= scale
    for _, _, _, weights in run_attention(attention):
        assert (weights.sum(dim=-1) > 0.1).all()


def test_gradients_reach_the_position_predictor():
    attention = build_attention(score="dot", window={"type": "local-p", "half_width": 2})
    sum(contexts.sum() for _, _, contexts, _ in run_attention(attention)).backward()
    assert all(parameter.grad.abs().min() > 0 for parameter in attention.window.parameters())


def test_local_window_scores_only_positions_within_half_width():
    attention = build_attention(score="dot", window={"type": "local-p", "half_width": 3})
    key_counts = []
    attention.score.register_forward_hook(lambda module, inputs, scores: key_counts.append(scores.size(-1)))
    memory = torch.randn(1500, DIM, dtype=torch.double)
    keys = attention.prepare_key_values(memory, memory, BatchLayout([1000, 500], CPU))
    attention(memory[:2], BatchLayout.create_single_step(2, 40, CPU), keys, AttentionOutputs())
    assert key_counts[0] <= 2 * 3 + 1


def test_attention_over_attention_matches_formula():
    def compute_expected_weights(t, queries, memory):
        m = [[q @ k for k in memory] for q in queries[: t + 1]]
        alphas = [compute_softmax(row) for row in m]
        beta = sum(compute_softmax([row[s] for row in m]) for s in range(len(memory))) / len(memory)
        return compute_weighted_sum(beta, alphas)

    assert_matches_formula(build_attention(score="dot", window="attention-over-attention"), compute_expected_weights)


@pytest.mark.parametrize("kv_heads", [4, 2, 1])
def test_multi_head_attention_matches_formula(kv_heads):
    attention, head_dim = build_attention(score="scaled-dot", heads=4, kv_heads=kv_heads), DIM // 4
    w_q, w_k, w_v = (linear.weight.split(head_dim) for linear in (attention.query, attention.key, attention.value))
    assert len(w_k) == len(w_v) == kv_heads
    for queries, memory, contexts, weights in run_attention(attention):
        for t, q in enumerate(queries):
            heads = []
            for head in range(4):
                group = head // (4 // kv_heads)
                alpha = compute_softmax([(w_q[head] @ q) @ (w_k[group] @ k) / math.sqrt(head_dim) for k in memory])
                assert_close(weights[t, 0, head], alpha)
                heads.append(compute_weighted_sum(alpha, [w_v[group] @ k for k in memory]))
            assert_close(contexts[t], attention.output.weight @ cat(heads))


@pytest.mark.parametrize("update", ["add", "gated"])
def test_multi_hop_attention_matches_formula(update):
    attention = build_attention(score="dot", hops=3, hop_update=update)
    for queries, memory, contexts, weights in run_attention(attention):
        for t, initial_query in enumerate(queries):
            u = initial_query
            for hop in range(3):
                p = compute_softmax([u @ k for k in memory])
                assert_close(weights[t, hop, 0], p)
                o = compute_weighted_sum(p, memory)
                u = u + o if update == "add" else attention.gate(attention.gate.project(o[None]), (u[None],))[0][0]
            assert_close(contexts[t], u - initial_query if update == "add" else u)


def test_hard_attention_selects_argmax_in_inference():
    assert_matches_formula(
        build_attention(score="dot", window="hard"),
        lambda t, q, h: torch.eye(len(h), dtype=torch.double)[max(range(len(h)), key=lambda s: q[t] @ h[s])],
    )


def test_hard_attention_sampling_follows_softmax_and_soft_share():
    window = build_attention(window={"type": "hard", "soft_share": 0.25}).window.train()
    scores = torch.tensor([1.0, -1.0, 0.0, -1e30]).expand(20_000, 4)
    weights = window(scores, None)
    sampled = weights[weights.amax(dim=1) == 1]
    assert len(sampled) / len(weights) == pytest.approx(0.75, abs=0.01)
    assert_close(sampled.mean(dim=0), scores[0].softmax(dim=0), atol=0.01, rtol=0)


def test_hard_attention_loss_matches_formula():
    settings = {"type": "hard", "soft_share": 0, "reward_weight": 0.7, "entropy_weight": 0.2}
    attention, outputs = build_attention(score="dot", window=settings).train(), AttentionOutputs(need_weights=True)
    attention.window.baseline.fill_(-2)
    log_probs = -torch.rand(sum(TARGET_LENGTHS), dtype=torch.double)
    rewards, expected = [sentence_log_probs.mean() for sentence_log_probs in log_probs.split(TARGET_LENGTHS)], 0
    for (queries, memory, _, weights), reward in zip(run_attention(attention, outputs), rewards, strict=True):
        for t, q in enumerate(queries):
            alpha = compute_softmax([q @ k for k in memory])
            expected -= 0.7 * (reward + 2) * alpha[weights[t].argmax()].log() - 0.2 * (alpha @ alpha.log())
    assert_close(outputs.compute_auxiliary_losses(log_probs, BatchLayout(TARGET_LENGTHS, CPU))["reinforce"], expected)
    assert_close(attention.window.baseline, 0.9 * -2 + 0.1 * stack(rewards).mean())


def test_reinforce_estimates_the_gradient_of_the_expected_reward():
    window = build_attention(
        window={"type": "hard", "soft_share": 0, "reward_weight": 1, "entropy_weight": 0}
    ).window.train()
    scores, rewards = torch.tensor([0.5, -0.5, 0.0], requires_grad=True), torch.tensor([-3.0, -1.0, -2.0])
    repeated_scores = scores.expand(40_000, 3)
    weights = window(repeated_scores, None)
    loss = window.compute_reinforce_loss(
        window.compute_sample_statistics(repeated_scores, weights), (weights @ rewards).detach()
    ) / len(repeated_scores)
    expected = torch.autograd.grad(-scores.softmax(dim=0) @ rewards, scores)
    assert_close(torch.autograd.grad(loss, scores), expected, atol=0.01, rtol=0)
