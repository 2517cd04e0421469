"""The JSON report of a comparison, with per-seed results at full precision."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.evaluation import SystemEvaluation
from nmt.experiments.reports.tables import MEASUREMENT_COLUMNS, describe_uncertainty
from nmt.experiments.summary import ComparisonSummary, System
from nmt.io.files import write_text


def write_json(path: Path, summary: ComparisonSummary) -> None:
    comparison, baseline = summary.comparison, summary.evaluations[0]
    result = {
        "format": "nmt-compare",
        "systems": [_serialize_system(system, evaluation) for system, evaluation in summary.results],
        "source_lang": comparison.source_lang,
        "target_lang": comparison.target_lang,
        "split": comparison.split,
        "length_unit": summary.length_unit,
        "bleu_signature": baseline.bleu_signature,
        "chrf_signature": baseline.chrf_signature,
        "notes": describe_uncertainty(summary),
    }
    write_text(path, json.dumps(result, indent=2) + "\n")


def _serialize_system(system: System, evaluation: SystemEvaluation) -> dict[str, Any]:
    record: dict[str, Any] = {"name": system.name}
    for metric, estimate in evaluation.estimates.items():
        record |= estimate.to_columns(metric) | {f"{metric}_spread": estimate.standard_deviation}
    record["by_length"] = [asdict(bucket) for bucket in evaluation.by_length]
    record["runs"] = [
        {
            "seed": run.seed,
            **{metric: estimate.runs[index] for metric, estimate in evaluation.estimates.items()},
            # JSON has no infinity, which is the perplexity of a run that diverged.
            **{
                field_name: value if math.isfinite(value := getattr(run, field_name)) else None
                for field_name in MEASUREMENT_COLUMNS
            },
        }
        for index, run in enumerate(system.runs)
    ]
    return record
