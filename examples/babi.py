"""Train memory networks on bAbI tasks 1 and 2. The last 100 of 1,000 examples select the best random restart."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import Experiment, compute_percentage

from nmt.text import read_lines
from nmt.training.run_directory import read_metrics

VALID_SIZE = 100
RESTART_COUNTS = {(1, 3): 2, (2, 3): 3, (2, 1): 3}  # (task, hops): restarts
HEATMAP_INPUT = (
    "Sandra travelled to the office. Daniel went to the garden. Sandra picked up the apple there. "
    "Sandra moved to the kitchen. Daniel got the milk there. Sandra dropped the apple. "
    "Daniel journeyed to the hallway. Sandra went back to the bedroom. Where is the apple?"
)


def read_examples(path: Path) -> Iterator[tuple[str, str]]:
    """Yield (preceding story and question, answer) from `path`. The supporting-fact labels are not used."""
    story: list[str] = []
    for line in read_lines(path):
        line_number, text = line.split(" ", 1)
        story = story if line_number != "1" else []
        if "\t" in text:
            question, answer, _ = text.split("\t")
            yield " ".join([*story, question.strip()]), answer
        else:
            story.append(text)


def run_experiment(root_experiment: Experiment) -> dict:
    results = {}
    for (task, hop_count), restart_count in RESTART_COUNTS.items():
        experiment = replace(root_experiment, directory=root_experiment.directory / f"task-{task}")
        train, test = (
            list(read_examples(next((experiment.corpora_directory / "babi").glob(f"qa{task}_*_{split}.txt*"))))
            for split in ("train", "test")
        )
        experiment.write_split("train", ["story", "answer"], train[:-VALID_SIZE])
        experiment.write_split("valid", ["story", "answer"], train[-VALID_SIZE:])
        names = [f"hops-{hop_count}-seed-{seed}" for seed in range(1, restart_count + 1)]
        overrides = experiment.get_data_overrides("story", "answer", ["train", "valid"]) | {
            "model.encoder.hops": hop_count
        }
        for seed, name in enumerate(names, 1):
            experiment.train_model(name, "memory", overrides | {"seed": seed})
        scores = {name: read_best_score(experiment.directory / name) for name in names}
        best_name = max(scores, key=scores.__getitem__)
        predictions = experiment.load_translator(best_name).translate([story for story, _ in test])
        test_accuracy = compute_percentage(
            prediction.text == answer for prediction, (_, answer) in zip(predictions, test, strict=True)
        )
        results[f"task {task}, {hop_count} hops"] = {
            "validation": [accuracy for accuracy, _ in scores.values()],
            "test": test_accuracy,
        }
        if (task, hop_count) == (2, 3):
            experiment.save_heatmap(best_name, [HEATMAP_INPUT])
    return results


def read_best_score(run_directory: Path) -> tuple[float, float]:
    """Return the best validation (exact match, -loss) of the run in `run_directory`."""
    return max(
        (record["exact_match"], -record["loss"]) for record in read_metrics(run_directory) if record["event"] == "valid"
    )
