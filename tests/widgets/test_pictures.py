import numpy as np

from livefit.widgets.dashboard import Dashboard
from support.logged import Logged
from support.views import answers, shown


def test_the_slider_goes_back_on_steady_scales_and_follows_again_at_its_end():
    logged, target = Logged(), np.random.default_rng(0).random((1, 40, 40), "f4")
    dashboard = Dashboard("run", run=logged.end())

    def add(step):
        preview = {"input": target, "target": target, "prediction": step * target}
        logged.directory.previews.write(step, preview)
        return shown(dashboard)._view.pictures.panels

    def choose(step):
        return answers(dashboard, {"kind": "preview", "step": step})["preview"]

    scales = [[panel.scale for panel in add(step).values()] for step in (0, 5, 9)]
    assert scales[0] == scales[1] == scales[2]
    content, images = choose(5)
    assert (content["step"], len(images)) == (5, 2)  # the input and the target have not changed
    np.testing.assert_allclose(add(12)["Error"].values, 4 * target[0], rtol=1e-5)
    assert choose(None)[0]["step"] == 12
