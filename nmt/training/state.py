"""The mutable state of the training loop."""

from dataclasses import dataclass, field


@dataclass
class TrainingState:
    """The training loop's counters. The field names are the JSON keys of `progress` in a checkpoint's header."""

    step: int = 0
    seconds: float = 0.0  # wall time, summed over all invocations of the run
    preparation_seconds: float = 0.0  # wall time at the end of the first step
    validation_seconds: float = 0.0  # duration of the latest validation, including saving the weights
    validated_share: float = 0.0  # progress fraction at the latest validation
    best_bleu: float = -1.0  # best value of `training.metric`, even if that is not BLEU
    best_loss: float = 1e30
    stale_validations: int = 0  # consecutive validations without improvement
    skipped: int = 0  # steps with a non-finite gradient
    skipped_in_a_row: int = 0
    ended: bool = False  # whether the final validation has run
    batch_tokens: int | None = None  # the resolved `training.batch_tokens`, since `auto` depends on the device
    # Sums over the applied steps since the last record in metrics.jsonl:
    unlogged_losses: dict[str, float] = field(default_factory=dict)
    unlogged_token_count: int = 0
