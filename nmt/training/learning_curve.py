"""Plotting the learning curve of a run directory."""

from pathlib import Path

import yaml

from nmt.config.generated import CONFIG_FILE
from nmt.errors import UserError
from nmt.storage.migrations import migrate_settings
from nmt.training.run_directory import read_metrics
from nmt.training.run_files import METRICS_FILE
from nmt.visualization.learning_curves import save_learning_curve


def save_curve(folder: str | Path, picture: str | Path) -> None:
    """Plot the learning curve of the run directory `folder` to the file `picture` (PNG, SVG or PDF, by extension)."""
    run_directory = Path(folder).expanduser()
    if not (run_directory / METRICS_FILE).is_file():
        raise UserError(f"{run_directory} has no {METRICS_FILE}. Specify the output directory of a training run.")
    settings = migrate_settings(yaml.safe_load((run_directory / CONFIG_FILE).read_bytes()))
    save_learning_curve(picture, read_metrics(run_directory), settings["training"]["metric"])
