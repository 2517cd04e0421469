"""Run `sockeye-train` and log each step's target token count. Sockeye itself reports only padded source tokens."""

from typing import Any

from sockeye import train, training

original_step = training.EarlyStoppingTrainer._step


def run_logged_step(trainer: Any, batch: Any) -> Any:
    result = original_step(trainer, batch)
    print(f"Real target tokens: {int(batch.target_length.sum())}", flush=True)
    return result


if __name__ == "__main__":
    training.EarlyStoppingTrainer._step = run_logged_step
    train.main()
