"""The architectures and hyperparameters that every toolkit trains, and their FLOP counts."""

from dataclasses import dataclass

VOCAB_SIZE = 8000
BATCH_TOKENS = 2048  # non-padding target tokens per step
DROPOUT = 0.1
LABEL_SMOOTHING = 0.1
LEARNING_RATE = 0.0005
ADAM_BETAS = (0.9, 0.98)


@dataclass(frozen=True, kw_only=True)
class TransformerShape:
    """A pre-norm Transformer whose source embeddings, target embeddings and output projection are tied."""

    encoder_layers: int
    decoder_layers: int
    dim: int
    feed_forward_dim: int
    heads: int

    def count_weights_per_token(self) -> tuple[int, int]:
        """Return the number of matmul weights applied per source token and per target token."""
        projection, feed_forward_dim = self.dim**2, 2 * self.dim * self.feed_forward_dim
        source_weights = (
            self.encoder_layers * (4 * projection + feed_forward_dim) + self.decoder_layers * 2 * projection
        )
        return source_weights, self.decoder_layers * (6 * projection + feed_forward_dim) + self.dim * VOCAB_SIZE


@dataclass(frozen=True, kw_only=True)
class RecurrentShape:
    """A one-layer bidirectional LSTM encoder and LSTM decoder, with general attention, input feeding and tied
    embeddings.

    All sizes equal `dim`. Smaller embeddings would make the FLOP counts differ, because the attentional vector has the
    embedding size in nmt and the hidden size in the baselines.
    """

    dim: int

    def count_weights_per_token(self) -> tuple[int, int]:
        """Return the number of matmul weights applied per source token and per target token."""
        encoder = 4 * self.dim * (self.dim + self.dim // 2)
        decoder, score, combine = 4 * self.dim * 3 * self.dim, self.dim**2, 2 * self.dim**2
        return encoder + score, decoder + combine + self.dim * VOCAB_SIZE


Shape = TransformerShape | RecurrentShape

SHAPES: dict[str, Shape] = {
    "transformer": TransformerShape(encoder_layers=3, decoder_layers=3, dim=256, feed_forward_dim=1024, heads=4),
    "recurrent": RecurrentShape(dim=512),
}


def count_flops_per_target_token(shape: Shape, source_tokens_per_target_token: float) -> float:
    """Return the training FLOPs per target token: 2 per weight forward and 4 backward, excluding attention matmuls."""
    source_weights, target_weights = shape.count_weights_per_token()
    return 6 * (source_weights * source_tokens_per_target_token + target_weights)
