"""Train and evaluate the example models. Finished runs are reused, and interrupted runs resume.

python examples/run.py EXPERIMENT... --corpora DIRECTORY [--base-model runs/transformer-ja-en]
"""

import argparse
import importlib
import json
import logging
from pathlib import Path

from harness import Experiment

EXPERIMENTS = "pronouns", "kyoto", "articles", "typos", "babi", "digits"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--corpora", type=Path, default=Path("corpora"), help="contains babi, kyoto-ja-en and multi30k")
    parser.add_argument("--output", type=Path, default=Path("runs/beyond"))
    parser.add_argument("--base-model", type=Path, help="for kyoto: the model to fine-tune (default: train one)")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nmt").setLevel(logging.INFO)
    for name in options.experiments:
        experiment = Experiment(options.output / name, options.corpora, options.base_model)
        results = json.dumps(importlib.import_module(name).run_experiment(experiment), indent=2)
        (experiment.directory / "results.json").write_text(results + "\n", encoding="utf-8")
        print(name, results)


if __name__ == "__main__":
    main()
