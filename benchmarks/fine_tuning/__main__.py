"""Fine-tune on 1,500 pairs of software documentation, and compare nmt's defaults with plain fine-tuning.

    python -m benchmarks.fine_tuning DATA OUTPUT --small-model MODEL

DATA has `tagged-en-de/dev.{en,de}`, `flores/devtest.{en,de}` and `multi30k/test2016.{en,de}`. MODEL is an English to
German model that was trained on Multi30k. Each system's measurements are stored in OUTPUT, and are reused from there.
"""

import argparse
import html
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.fine_tuning.report import format_report

PRETRAINED_MODEL = "google-t5/t5-small"
SYSTEMS = "t5-nmt", "t5-transformers", "small-nmt", "small-plain"
SPLITS = {"train": slice(0, 1500), "test": slice(1500, 1800), "valid": slice(1800, 2000)}
FLORES_LINE_COUNT = 200
PLAIN_OVERRIDES = "training.self_replay=0", "training.max_drift=none"


def write_corpora(data_directory: Path, corpus_directory: Path) -> None:
    """Write the in-domain `SPLITS` without tags, and the test sets of the original domains, to `corpus_directory`."""
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for lang in ("en", "de"):
        tagged_lines, flores_lines, multi30k_lines = (
            (data_directory / f"{prefix}.{lang}").read_text("utf-8").splitlines()
            for prefix in ("tagged-en-de/dev", "flores/devtest", "multi30k/test2016")
        )
        lines = [html.unescape(re.sub("<[^>]+>", "", line)) for line in tagged_lines]
        corpora = {name: lines[span] for name, span in SPLITS.items()}
        corpora |= {"flores": flores_lines[:FLORES_LINE_COUNT], "multi30k": multi30k_lines}
        for name, corpus in corpora.items():
            (corpus_directory / f"{name}.{lang}").write_text("\n".join(corpus) + "\n", "utf-8")


def run_worker(module: str, *arguments: object) -> dict[str, Any]:
    """Run the worker `module`, and return its JSON output with the resource use of the process under `command`.

    A child's peak RSS starts from that of its parent, so this process must not import torch.
    """
    command = [sys.executable, "-m", f"benchmarks.fine_tuning.{module}", *map(str, arguments)]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed with exit status {os.waitstatus_to_exitcode(status)}.")
    resources = {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "wall_seconds": time.perf_counter() - start_time,
        "peak_bytes": usage.ru_maxrss * 1024,
    }
    return json.loads(output.splitlines()[-1]) | {"command": resources}


def measure_system(system: str, options: argparse.Namespace) -> dict[str, Any]:
    """Train `system`, and return its resource use and its BLEU on its original domain and on the in-domain test set."""
    corpus_directory, model_directory = options.output / "corpora", options.output / system
    original_corpus = corpus_directory / ("flores" if system.startswith("t5") else "multi30k")
    if system == "t5-transformers":
        arguments = PRETRAINED_MODEL, corpus_directory / "train", model_directory, options.baseline_steps
        result = run_worker("transformers_worker", *arguments)
        if result["steps"] < result["full_steps"]:
            return result
        base_model = f"hf:{PRETRAINED_MODEL}"
        scores = run_worker("scoring_worker", corpus_directory / "test", base_model, model_directory)["bleu"]
        result["in_domain"] = scores
    else:
        base_model = f"hf:{PRETRAINED_MODEL}" if system == "t5-nmt" else options.small_model
        overrides = [f"data.{split}={corpus_directory / split}" for split in SPLITS]
        overrides += [f"output={model_directory}", f"training.init_from={base_model}", "training.device=cpu"]
        result = run_worker("nmt_worker", *overrides, *(PLAIN_OVERRIDES if system == "small-plain" else ()))
    return result | {"original": run_worker("scoring_worker", original_corpus, base_model, model_directory)["bleu"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("output", metavar="OUTPUT", type=Path)
    parser.add_argument("--small-model", metavar="MODEL", type=Path, required=True)
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=SYSTEMS, help="the systems to measure")
    parser.add_argument(
        "--baseline-steps",
        type=int,
        default=120,
        help="with fewer than 120, the transformers baseline is not scored, and its times are extrapolated",
    )
    options = parser.parse_args()
    write_corpora(options.data, options.output / "corpora")
    for system in options.systems:
        if not (path := options.output / f"{system}.json").exists():
            path.write_text(json.dumps(measure_system(system, options), indent=2) + "\n", "utf-8")
    print(format_report({path.stem: json.loads(path.read_bytes()) for path in sorted(options.output.glob("*.json"))}))


if __name__ == "__main__":
    main()
