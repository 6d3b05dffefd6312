"""`ruap train medirl` on rendered drives whose gaze follows a planted reward."""

import numpy as np
import pytest
from support.commands import run_cli, run_evaluation
from support.files import write_eyecar, write_image, write_video

from ruap_ros import Predictor
from ruap_ros.model.heads.medirl import grid
from ruap_ros.sources.synthetic import Scene, render_scene

ROAD = (0.66, 0.83)
CAR = (0.47, 0.61)
SIDE = (0.22, 0.83)
# The encoder would see lit lamps by itself, and the rest would let it learn a few streets by heart.
RECIPE = """
keep_heads: false
sampling: {validation: 0.2}
medirl:
  network: {without: [encoder, instances, lane, lead, depth], horizon: 1}
  optimiser: {min_steps: 120, max_steps: 120, batch: 16, rate: 0.01}
"""


def create_scene(seed, event, time_s):
    """Return a scene, and the point that is rewarded in it."""
    if event == "brake":
        is_braking = time_s >= 3
        return Scene(seed, 8 * time_s, car=8, brake_lights=is_braking), CAR if is_braking else ROAD
    offset = float(np.interp(time_s, (0.5, 3.5), (0, -3.5)))
    return Scene(seed, 8 * time_s, offset=offset), SIDE if time_s > 2.2 else ROAD


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("planted")
    gaze = {}
    for name in (f"{event}_{seed}" for event in ("brake", "merge") for seed in range(3, 10)):
        scenes, gaze[name] = zip(
            *(create_scene(int(name[-1]), name[:5], i / 3) for i in range(15)), strict=True
        )
        write_video(
            directory / f"eyecar/{name}.mp4",
            [render_scene(scene, (448, 252)) for scene in scenes],
            rate=3,
        )
    rng = np.random.default_rng(0)

    def sample_fixation(rewarded):
        """Sample a cell by the exponential of its reward: `rewarded` 63 % of the time."""
        reward = 5.5 * (np.arange(grid.CELL_COUNT) == grid.find_cells(np.array(rewarded)))
        return tuple(grid.CENTRES[(reward + rng.gumbel(size=grid.CELL_COUNT)).argmax()])

    for driver in range(12):
        fixations = {name: [*map(sample_fixation, rewarded)] for name, rewarded in gaze.items()}
        write_eyecar(directory / f"eyecar/ID{driver}Frame.csv", fixations)
    for seed in range(3):
        write_image(directory / f"stills/{seed}.png", render_scene(Scene(seed), (448, 252)))
    (directory / "recipe.yaml").write_text(RECIPE)
    sources = directory / "eyecar", directory / "stills"
    process = run_cli(
        "train",
        "medirl",
        *sources,
        "--out",
        directory / "run",
        "--recipe",
        directory / "recipe.yaml",
    )
    return directory, process.stderr


@pytest.mark.slow
def test_train_medirl_recovers_a_reward_on_brake_lights_and_the_task(training_run, predictor):
    directory, log = training_run
    model = Predictor(directory / "run", "cpu")
    for event, point in (("brake", CAR), ("merge", SIDE)):
        fractions = []
        for time_s in np.arange(21) / 5:
            rgb = render_scene(create_scene(1, event, time_s)[0], (448, 252))
            result = model(rgb, time_s, event)
            cell = grid.find_cells(np.array(point))
            fractions.append(grid.compute_cell_fractions(result.heatmap)[cell].sum())
        assert max(fractions[5], fractions[7]) < 0.1
        assert np.mean(fractions[16:]) > 0.2
        # The same image alone has no past, so neither a lamp that came on nor a lane change.
        assert grid.compute_cell_fractions(model(rgb, 99.0).heatmap)[cell].sum() < 0.1
    actual, baseline = (one.backend.run([rgb])[0]["scores"] for one in (model, predictor))
    assert actual == pytest.approx(baseline, abs=1e-5)
    assert "no effect: speed" in log
    sources = " ".join(model.bundle.manifest.provenance.trained_on)
    assert "people's own" in sources
    assert "on 3 frames: model-made" in sources

    tasks = run_evaluation(
        directory / "eyecar",
        directory / "report",
        "--model",
        directory / "run",
        "--model",
        "default",
    )["tasks"]
    assert tasks["merging_in"]["frames"] > 30
    for part in (tasks["lane_keeping"], tasks["merging_in"]):
        actual, baseline = (part["models"][name] for name in (str(directory / "run"), "default"))
        assert actual["cc"] > baseline["cc"]
        assert 0 < actual["sauc"] <= 1
    assert "While merging in" in (directory / "report/report.html").read_text()
