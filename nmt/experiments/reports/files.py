"""The report files of a comparison, and the check that they overwrite only previous reports."""

import re
from collections.abc import Iterable
from pathlib import Path

from nmt.config.paths import iterate_paths
from nmt.errors import UserError
from nmt.experiments.reports.html_report import write_html_report
from nmt.experiments.reports.json_report import write_json
from nmt.experiments.reports.tables import format_table, write_csv
from nmt.experiments.summary import ComparisonSummary
from nmt.io.files import write_text
from nmt.training import RunConfig

MARKDOWN_FILE, CSV_FILE, JSON_FILE, HTML_FILE = (
    f"comparison.{extension}" for extension in ("md", "csv", "json", "html")
)
# The header of each report in every released version. The CSV pattern also matches a file saved by a spreadsheet.
REPORT_SIGNATURES = {
    MARKDOWN_FILE: rb"\| System +\| +BLEU \|.* Seeds \|",
    CSV_FILE: rb'(\xef\xbb\xbf)?"?system\W+seeds\W+bleu\W',
    JSON_FILE: rb'\{\s+"format": "nmt-compare",',
    HTML_FILE: rb"(?s)\s*<!doctype html>.*<title>Comparison: ",
}
SIGNATURE_BYTES = 4096


def check_report_paths(output_directory: Path, configs: Iterable[RunConfig] = ()) -> None:
    """Raise `UserError` if a report in `output_directory` would overwrite a non-report or an input of `configs`."""
    settings = (config.model_dump(mode="json") for config in configs)
    input_keys = {
        Path(value).expanduser().resolve(): key
        for config_values in settings
        for key, value in iterate_paths(config_values)
    }
    for name, signature in REPORT_SIGNATURES.items():
        if (path := output_directory / name).is_file():
            with path.open("rb") as file:
                header = file.read(SIGNATURE_BYTES)
            if header and not re.match(signature, header):
                raise UserError(
                    f"{path} is not a report of nmt-compare, and would be overwritten. "
                    "Set `output` to another directory, or rename the file."
                )
            if key := input_keys.get(path.resolve()):
                raise UserError(
                    f"{key} is {path}, which this comparison would overwrite. Set `output` to another directory."
                )


def write_reports(output_directory: Path, summary: ComparisonSummary, has_corpus_example: bool) -> None:
    """Write all reports of `summary` to `output_directory`.

    With `has_corpus_example`, the HTML report quotes the corpus, so only its owner gets read permission.
    """
    check_report_paths(output_directory)
    write_text(output_directory / MARKDOWN_FILE, format_table(summary) + "\n")
    write_csv(output_directory / CSV_FILE, summary)
    write_json(output_directory / JSON_FILE, summary)
    write_html_report(output_directory / HTML_FILE, summary, private=has_corpus_example)
