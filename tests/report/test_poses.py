import torch

from sweeper.report.figures import render
from sweeper.report.theme import style
from sweeper.vision import data
from sweeper.vision.models.registry import build
from sweeper.vision.probes import run_probes
from sweeper.vision.sections.probes import inside_the_winners


def test_an_autoencoders_probes_become_a_chart_with_a_line_for_each_capsule_and_direction():
    block = {"train": "mnist-sample", "canvas": 28, "train_size": 10, "score_size": 8}
    digits = data.load(data.DataOptions.parse(block))
    torch.manual_seed(0)
    model = build("transforming_autoencoder", {"capsules": 3}, digits.task).eval()
    arrays = run_probes(model, digits, 0)
    with style():
        (panel,) = inside_the_winners(None, {"poses": arrays}).panels
        render(panel.chart, panel.title)
    assert panel.title == "Pose against shift: poses"
    assert len(panel.chart.axes.lines) == 2 * 3 + 1
    vertical = panel.chart.frame.query("direction == 'vertical'")
    assert vertical["shift"].tolist() == list(range(-8, 9))
    assert vertical["capsule 3"].tolist() == arrays["pose/capsules"][1, :, 2].tolist()
