"""The trainer: run config, optimizer, training loop, checkpoints and the run directory."""

from nmt.training.config import RunConfig, TrainingConfig
from nmt.training.config_loading import load_config
from nmt.training.learning_curve import save_curve

__all__ = ["RunConfig", "TrainingConfig", "load_config", "save_curve"]
