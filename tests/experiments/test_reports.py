import csv
import json
from dataclasses import replace
from html.parser import HTMLParser
from statistics import fmean, stdev

import pytest
from markdown_it import MarkdownIt

from nmt.errors import UserError
from nmt.evaluation import Scorer
from nmt.experiments.reports.charts import Chart, build_charts, build_color_groups, compute_mean_curve
from nmt.experiments.reports.html_report import write_html_report
from nmt.experiments.reports.json_report import write_json
from nmt.experiments.reports.pdf_figures import write_figures
from nmt.experiments.reports.tables import format_table, write_csv
from nmt.experiments.summary import System, summarize_comparison
from nmt.visualization.tables import format_markdown_table

NAMES = ["luong-global score=dot", '=1+1, "ü"', "</script><b>$$ | x"]


@pytest.fixture(scope="module")
def summary(comparison_factory):
    return summarize_comparison(comparison_factory(NAMES, seeds=(1, 2, 3)))


class ParsedHtml(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_csv_contains_the_mean_and_standard_deviation_over_seeds(summary, tmp_path):
    write_csv(tmp_path / "table.csv", summary)
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines()))
    assert [row["system"] for row in rows] == [NAMES[0], f"'{NAMES[1]}", f"'{NAMES[2]}"]
    scorer = Scorer([summary.comparison.references], "de")
    for row, (system, evaluation) in zip(rows, summary.results, strict=True):
        bleu_scores = [scorer.compute_bleu(run.hypotheses) for run in system.runs]
        assert float(row["bleu"]) == pytest.approx(fmean(bleu_scores), abs=1e-4)
        assert float(row["bleu_spread"]) == pytest.approx(stdev(bleu_scores), abs=1e-4)
        assert (row["parameters"], row["training_speed"]) == ("7654321", "12002")
        by_length = [float(value) for key, value in row.items() if key.endswith("_words")]
        assert by_length == pytest.approx([bucket.bleu for bucket in evaluation.by_length], abs=1e-4)


def test_table_is_aligned_and_marks_significant_differences(summary):
    lines = format_table(summary).split("\n\n")[0].splitlines()
    assert len({(len(line), line.replace(r"\|", "").count("|")) for line in lines}) == 1
    assert ["*" in line for line in lines[2:]] == [False, True, True]
    assert f"{summary.evaluations[0].bleu.score:.2f} ± " in lines[2]


def test_every_output_has_the_score_of_each_seed(summary, tmp_path):
    first, second, _ = summary.comparison.systems
    systems = [first, replace(second, runs=second.runs[1:2])]
    unbalanced_summary = summarize_comparison(replace(summary.comparison, systems=systems, exact_match=True))
    scorer = Scorer([summary.comparison.references], "de")
    write_csv(tmp_path / "report.csv", unbalanced_summary)
    write_json(tmp_path / "report.json", unbalanced_summary)
    write_html_report(tmp_path / "report.html", unbalanced_summary)
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines()))
    records = json.loads((tmp_path / "report.json").read_bytes())["systems"]
    markdown, html_report = format_table(unbalanced_summary), ParsedHtml(tmp_path / "report.html")
    for system, row, record in zip(systems, rows, records, strict=True):
        for run, run_record in zip(system.runs, record["runs"], strict=True):
            assert run_record["seed"] == run.seed
            scores = scorer.score(run.hypotheses)
            for metric in ("bleu", "chrf", "exact_match"):
                expected = getattr(scores, metric)
                assert run_record[metric] == pytest.approx(expected)
                assert float(row[f"{metric}_seed_{run.seed}"]) == pytest.approx(expected, abs=1e-4)
                assert f" {expected:.2f} |" in markdown and f"{expected:.2f}" in html_report.texts
    assert rows[1]["bleu_seed_1"] == rows[1]["bleu_seed_3"] == ""
    assert "With one seed, a CI covers only test-set sampling" in markdown


def test_one_seed_is_reported_as_test_set_sampling_only(comparison_factory, summary):
    assert "cover only test-set sampling" in format_table(summarize_comparison(comparison_factory(NAMES[:2])))
    assert "only test-set sampling" not in format_table(summary)


def test_charts_have_a_line_for_each_seed(summary):
    _, validation, by_length = (chart.create_figure({0: "black"}).axes[0].lines for chart in build_charts(summary))
    final_scores = [run.records[-1]["bleu"] for run in summary.comparison.systems[0].runs]
    assert [line.get_ydata()[-1] for line in validation] == pytest.approx([fmean(final_scores), *final_scores])
    mean_score, *seed_scores = (line.get_ydata()[0] for line in by_length)
    assert len(set(seed_scores)) == 3 and mean_score == pytest.approx(fmean(seed_scores))


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x onerror=alert(1)> <!-- &amp; &#60;",
        "![a](b) [c](d) [e][f] <https://example.com>",
        "*a* **b** _c_ __d__ e_f_g ~~h~~ `i` ``j`` $k$",
        "a|b \\| c\\\\|d \\",
        "# {: onclick=x} www.example.com https://example.com a@example.com",
    ],
)
def test_a_name_renders_literally_in_markdown(name):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(format_markdown_table([["System", "n"], [name, "1"]]))
    )
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells == [[("text", text)] for text in ("System", "n", name, "1")]


def test_table_preserves_plain_names_and_escapes_control_characters():
    table = format_markdown_table([["System", "n"], ["my_run freeze=['encoder']", "1"], ["\x1b[2J\udcff\nx", "2"]])
    assert "my_run freeze=['encoder']" in table
    assert all(line.isprintable() for line in table.split("\n")) and table.count("\n") == 3


@pytest.mark.parametrize(
    ("name", "expected_start"),
    [("a;=1+1", '"a;=1+1",'), ("a\t=1", "a\\t=1,"), ("TRUE", "'TRUE,"), ("mar-1", "'mar-1,"), ("marian", "marian,")],
)
def test_system_name_is_escaped_in_csv(summary, tmp_path, name, expected_start):
    systems = [replace(system, name=name) for system in summary.comparison.systems]
    write_csv(tmp_path / "table.csv", replace(summary, comparison=replace(summary.comparison, systems=systems)))
    assert (tmp_path / "table.csv").read_text("utf-8-sig").splitlines()[1].startswith(expected_start)


def test_figures_accept_any_name_and_replace_only_pdf_files(summary, tmp_path):
    (tmp_path / "validation-bleu.pdf").write_text("extends: transformer")
    with pytest.raises(UserError, match="not a PDF file"):
        write_figures(tmp_path, summary)
    assert (tmp_path / "validation-bleu.pdf").read_text() == "extends: transformer"
    assert (tmp_path / "validation-loss.pdf").read_bytes().startswith(b"%PDF")  # its legend has "$$"


def test_wide_character_has_display_width_two():
    assert format_markdown_table([["猫猫", "n"], ["abcd", "1"]]).splitlines()[::2] == [
        "| 猫猫 |   n |",
        "| abcd |   1 |",
    ]


def test_html_report_is_self_contained_and_escapes_names(summary, tmp_path):
    write_html_report(tmp_path / "page.html", summary)
    html_report = ParsedHtml(tmp_path / "page.html")
    assert all(link.startswith("data:") for link in html_report.links)
    assert all(html_report.texts.count(name) == 6 for name in NAMES)  # four tables, the legend and the caption
    assert html_report.tags.count("img") == 3 + 2
    assert html_report.texts.count("This model has no attention.") == 1


def test_html_report_renders_without_records_or_example(summary, tmp_path):
    run = replace(summary.comparison.systems[0].runs[0], records=[], example=None)
    write_html_report(
        tmp_path / "page.html", summarize_comparison(replace(summary.comparison, systems=[System("rnn", [run])]))
    )
    html_report = ParsedHtml(tmp_path / "page.html")
    assert "rnn" in html_report.texts
    assert "figure" not in html_report.tags


def test_empty_comparison_raises(summary):
    with pytest.raises(UserError, match="at least one system"):
        summarize_comparison(replace(summary.comparison, systems=[]))


@pytest.mark.parametrize("system_count", [1, 2, 7, 8, 30])
def test_color_groups_contain_each_system_once_plus_the_baseline(system_count):
    assert [index for group in build_color_groups(system_count) for index in group if index] == list(
        range(1, system_count)
    )
    assert all(0 in group and len(set(group.values())) == len(group) for group in build_color_groups(system_count))


def test_color_groups_have_equal_axis_limits():
    chart = Chart("BLEU", "updates", [{1: 0, 2 + index: index} for index in range(9)])
    first, second = (chart.create_figure(group).axes[0].axis() for group in build_color_groups(9))
    assert first == second


def test_seeds_validated_at_different_steps_are_averaged(summary):
    def build_run(points):
        records = [
            {"event": "valid", "weights": "averaged", "step": step, "bleu": bleu} for step, bleu in points.items()
        ]
        return replace(summary.comparison.systems[0].runs[0], records=records)

    system = System("timed", [build_run({10: 10, 30: 30, 50: 50}), build_run({20: 40, 40: 80})])
    assert compute_mean_curve(system, "bleu") == {20: 30, 30: 45, 40: 60}
