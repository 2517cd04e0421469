"""Multi-stage jobs: a complete training run and inference tuning."""

from nmt.workflows.finalization import TrainingResult
from nmt.workflows.training_run import run_training, train

__all__ = ["TrainingResult", "run_training", "train"]
