"""The benchmark's report: a table of measurements, and each target beside its measured value."""

from collections.abc import Iterator, Mapping
from typing import Any

Results = Mapping[str, Mapping[str, Any]]
"""The measurements by system. `in_domain` and `original` are the BLEU `[before, after]`."""

TIME_KEYS = "cpu_seconds", "wall_seconds"


def format_report(results: Results) -> str:
    """Return both tables in Markdown. A target is omitted unless `results` has the measurements that it needs."""
    results = {system: _extrapolate_times(result) for system, result in results.items()}
    lines = [
        "| System | Steps | In-domain BLEU | Original-domain BLEU | Training: CPU s, wall s, GB | Command: the same |",
        "|---|--:|--:|--:|--:|--:|",
        *(_format_row(system, result) for system, result in results.items()),
        "",
        "| Target | Limit | Measured | Met |",
        "|---|--:|--:|---|",
    ]
    for name, relation, limit, value in _iterate_targets(results):
        is_met = value >= limit if relation == ">=" else value <= limit
        lines.append(f"| {name} | {relation} {limit:.2f} | {value:.2f} | {'yes' if is_met else 'NO'} |")
    return "\n".join(lines)


def _extrapolate_times(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `result` with the times of `full_steps`, if it ran fewer."""
    missing_fraction = result.get("full_steps", result["steps"]) / result["steps"] - 1
    if not missing_fraction:
        return result
    phases = {
        phase: result[phase]
        | {key: result[phase][key] + missing_fraction * result["training"][key] for key in TIME_KEYS}
        for phase in ("training", "command")
    }
    return {**result, **phases, "steps": f"{result['full_steps']}, extrapolated from {result['steps']}"}


def _format_row(system: str, result: Mapping[str, Any]) -> str:
    scores = ["{:.2f} to {:.2f}".format(*result[key]) if key in result else "" for key in ("in_domain", "original")]
    resources = [
        f"{usage['cpu_seconds']:,.0f}; {usage['wall_seconds']:,.0f}; {usage['peak_bytes'] / 1e9:.2f}"
        for usage in (result["training"], result["command"])
    ]
    return f"| {' | '.join([system, str(result['steps']), *scores, *resources])} |"


def _iterate_targets(results: Results) -> Iterator[tuple[str, str, float, float]]:
    """Yield `(name, relation, limit, value)` for each target."""

    def get_gain(system: str, key: str) -> float:
        before, after = results[system][key]
        return after - before

    if tuned := results.get("t5-nmt"):
        yield "t5-small: BLEU lost on FLORES", "<=", 0.5, -get_gain("t5-nmt", "original")
        yield "t5-small: peak memory of the command, GB", "<=", 3, tuned["command"]["peak_bytes"] / 1e9
        if baseline := results.get("t5-transformers"):
            if "in_domain" in baseline:
                baseline_gain = get_gain("t5-transformers", "in_domain")
                yield "t5-small: in-domain BLEU gained", ">=", baseline_gain, get_gain("t5-nmt", "in_domain")
            for phase in ("training", "command"):
                for key in TIME_KEYS:
                    ratio = tuned[phase][key] / baseline[phase][key]
                    yield f"t5-small: {phase} {key}, relative to transformers", "<=", 0.5, ratio
    if "small-nmt" in results:
        yield "Small model: BLEU lost on Multi30k", "<=", 3, -get_gain("small-nmt", "original")
        if "small-plain" in results:
            gain_ratio = get_gain("small-nmt", "in_domain") / get_gain("small-plain", "in_domain")
            yield "Small model: in-domain gain, relative to plain fine-tuning", ">=", 0.8, gain_ratio
