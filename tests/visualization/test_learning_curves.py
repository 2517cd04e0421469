import math

import pytest
from matplotlib.image import imread

from nmt.visualization.learning_curves import plot_learning_curve, save_learning_curve

RECORDS = [
    {"event": "valid", "step": 20, "weights": "averaged", "loss": 3.0, "bleu": 9.0},
    {"event": "valid", "step": 20, "weights": "latest", "loss": 3.5, "bleu": 8.0},
    {"event": "train", "step": 10, "loss": 5.0},
    {"event": "train", "step": 20, "loss": 4.5},
    {"event": "resume"},
    {"event": "train", "step": 15, "loss": math.nan},
    {"event": "train", "step": 20, "loss": 4.0},
    {"event": "test", "step": 20, "loss": 1.0, "bleu": 99.0},
]


def test_each_record_type_is_plotted_as_a_separate_line():
    loss, bleu = (
        {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
        for axes in plot_learning_curve(RECORDS).axes
    )
    assert loss["training"] == [[10, 5], [20, 4]]
    assert loss["validation, averaged weights"] == [[20, 3]]
    assert bleu == {"validation, averaged weights": [[20, 9]], "validation, latest weights": [[20, 8]]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("records", [[], RECORDS[:1], RECORDS[2:3]])
def test_plot_is_saved_with_few_or_no_records(tmp_path, records):
    save_learning_curve(tmp_path / "curve.png", records)
    assert imread(tmp_path / "curve.png").std() > 0
