from benchmarks.fine_tuning.report import format_report


def build_result(seconds, **values):
    usage = {"cpu_seconds": seconds, "wall_seconds": seconds, "peak_bytes": 2e9}
    return {"training": usage, "command": usage | {"cpu_seconds": seconds + 50}, "steps": 10} | values


def test_report_extrapolates_only_the_training_time_and_marks_misses():
    results = {
        "t5-nmt": build_result(50, in_domain=[30, 35], original=[31, 30]),
        "t5-transformers": build_result(10, full_steps=120),
        "small-nmt": build_result(1, in_domain=[2, 8], original=[36, 34]),
        "small-plain": build_result(1, in_domain=[2, 10], original=[36, 2]),
    }
    report = format_report(results)
    assert "| 120, extrapolated from 10 |  |  | 120; 120; 2.00 | 170; 120; 2.00 |" in report
    assert "| t5-small: BLEU lost on FLORES | <= 0.50 | 1.00 | NO |" in report
    assert "| Small model: BLEU lost on Multi30k | <= 3.00 | 2.00 | yes |" in report
    assert "relative to plain fine-tuning | >= 0.80 | 0.75 | NO |" in report
    assert "in-domain BLEU gained" not in report
