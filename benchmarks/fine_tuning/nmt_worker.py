"""Run `nmt-train transformer` with the KEY=VALUE arguments, and print its measurements as JSON."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks.fine_tuning.resources import measure_resources
from nmt.cli import train
from nmt.training.trainer import Trainer, TrainStepOutput


def main(overrides: list[str]) -> None:
    training_resources: dict[str, float] = {}
    train_step = Trainer.train_step

    def run_measured_step(trainer: Trainer, learning_rate: float) -> TrainStepOutput:
        with measure_resources(training_resources):
            return train_step(trainer, learning_rate)

    with patch.object(Trainer, "train_step", run_measured_step):
        if status := train.main(
            ["transformer", "data.source_lang=en", "data.target_lang=de", *overrides, "--overwrite"]
        ):
            sys.exit(status)
    output_directory = Path(dict(override.split("=", 1) for override in overrides)["output"])
    result = json.loads((output_directory / "result.json").read_bytes())
    in_domain = [result["before"]["bleu"], result["scores"]["bleu"]]
    print(json.dumps({"training": training_resources, "steps": result["steps"], "in_domain": in_domain}))


if __name__ == "__main__":
    main(sys.argv[1:])
