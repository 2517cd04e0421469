"""Results as a JSON file and a Markdown table."""

import json
from pathlib import Path

from benchmarks.gpu.files import Record


class Report:
    """Each result has a `row` and a `system`, and either its measurements or an `error`."""

    def __init__(self, output_path: Path | None, columns: dict[str, str]) -> None:
        """`columns` maps each displayed key to its format specification."""
        self.output_path, self.columns = output_path, {"row": "", "system": "", **columns}
        self.metadata: Record = {}
        self.results: list[Record] = []

    def add_result(self, result: Record) -> None:
        self.results.append(result)
        update_speedups(self.results)
        cells = (f"{key}={result[key]:{spec}}" for key, spec in self.columns.items() if result.get(key) is not None)
        print(*cells, result.get("error", ""), flush=True)
        if self.output_path:
            self.output_path.write_text(json.dumps({**self.metadata, "results": self.results}, indent=1) + "\n")

    def print_table(self) -> None:
        table = [[key.replace("_", " ") for key in self.columns] + ["error"]]
        for result in sorted(self.results, key=lambda result: (result["row"], result["system"])):
            cells = ["" if result.get(key) is None else format(result[key], spec) for key, spec in self.columns.items()]
            table.append([*cells, result.get("error", "").partition("\n")[0]])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        table.insert(1, ["-" * width for width in widths])
        print(f"\n{json.dumps(self.metadata)}\n")
        for cells in table:
            print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|")


def get_speed(result: Record) -> float:
    if "median_ms" in result:
        return 1 / result["median_ms"]
    return result.get("tokens_per_second") or result["lines_per_second"]


def update_speedups(results: list[Record]) -> None:
    """Set each nmt result's `speedup` over the fastest baseline of its row."""
    successes = [result for result in results if "error" not in result]
    baselines = [result for result in successes if not result["system"].startswith("nmt")]
    for result in successes:
        speeds = [get_speed(baseline) for baseline in baselines if baseline["row"] == result["row"]]
        if speeds and result["system"].startswith("nmt"):
            result["speedup"] = get_speed(result) / max(speeds)
