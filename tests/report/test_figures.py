import numpy as np
import pandas as pd

from sweeper.report import charts
from sweeper.report.blocks import Chart
from sweeper.report.figures import render
from sweeper.report.theme import style


def test_axis_labels_stay_in_the_figure_whichever_ticks_the_layout_leads_to():
    for span in np.geomspace(1, 30, 12):
        with style():
            axes = charts.new("head", "val/corruptions (%)")
            axes.plot([0, 1], [63, 63 + span])
            render(Chart(axes, pd.DataFrame(), {"cnn": "#d55e00"}), "Score against head")
            figure = axes.get_figure()
            assert figure.get_tightbbox().x0 >= 0, span
