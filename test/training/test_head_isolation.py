"""Each `train` command changes its own head alone, on data sets that survive pickling."""

import pickle

import numpy as np
import pytest
import torch
from support.commands import run_cli
from support.files import write_image
from support.training import write_labeled_streets, write_recipe

from ruap_ros.model.bundle import Bundle
from ruap_ros.model.heads.view.network import ViewNetwork
from ruap_ros.model.heads.view.spec import VIEW_CLASSES
from ruap_ros.model.network import Network
from ruap_training import loop
from ruap_training.export import run_network
from ruap_training.run import TrainingRun

pytestmark = pytest.mark.slow

RECIPE = """
sampling: {validation: 0.25}
teachers: [{classic: spectral_residual}]
geometry: {enabled: false}
init_rate: 1
optimiser: &short {min_steps: 2, max_steps: 2, batch: 2}
decision: {views: 2, min_examples: 1, optimiser: *short}
objects: {whole_frames: 1, optimiser: *short}
view: {optimiser: *short}
medirl: {optimiser: *short}
"""


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streets")
    write_labeled_streets(directory, 8)
    rng = np.random.default_rng(0)
    for index in range(8):
        noise = rng.integers(256, size=(9, 16, 3), dtype=np.uint8)
        write_image(directory / f"others/{index}.png", noise.repeat(9, 0).repeat(9, 1))
    return directory


@pytest.fixture
def train_network(streets, tmp_path, monkeypatch):
    """Return a function that runs a `train` command and returns its network, not exported."""
    networks = []
    monkeypatch.setattr(TrainingRun, "save_bundle", lambda _, one, *rest: networks.append(one))
    load_batches = loop._load_batches

    def load_pickled_batches(dataset, batch_keys, _worker_count):
        return load_batches(pickle.loads(pickle.dumps(dataset)), batch_keys, 0)

    monkeypatch.setattr(loop, "_load_batches", load_pickled_batches)

    def run_command(command, *options, recipe=RECIPE):
        options = (*options, "--recipe", write_recipe(tmp_path, recipe))
        run_cli("train", command, "photos", "--out", tmp_path / "run", *options, cwd=streets)
        return networks.pop()

    return run_command


def list_changed_tensors(network, initial_network):
    before = initial_network.state_dict()
    after = network.state_dict()
    return [
        name
        for name in before.keys() | after.keys()
        if name not in before or name not in after or not torch.equal(before[name], after[name])
    ]


@pytest.mark.parametrize(
    ("command", "options", "expected_prefixes"),
    [
        ("attention", ["--any-view"], ("attention.readout.", "decision.")),
        ("objects", [], ("objects.detector.",)),
        ("decision", ["--lanes", "masks"], ("decision.",)),
        ("view", ["--others", "others"], ("view.",)),
        ("medirl", ["--any-view"], ("medirl.",)),
    ],
)
def test_train_command_changes_only_its_own_head(
    train_network, command, options, expected_prefixes
):
    initial_network = Network.load(Bundle.open("default"))
    assert initial_network.architecture.backbone
    network = train_network(command, "--init", "default", *options)
    changed = list_changed_tensors(network, initial_network)
    assert any(name.startswith(expected_prefixes[0]) for name in changed)
    assert [name for name in changed if not name.startswith(expected_prefixes)] == []


def test_train_objects_trains_both_detector_levels_and_the_graph_of_a_new_head(
    train_network, street
):
    recipe = RECIPE.replace("objects: {", "objects: {min_examples: 1, graph: *short, ")
    network = train_network("objects", "--init", "default", recipe=f"{recipe}keep_heads: false")
    detector = network.objects.detector
    for output_layer in (detector.out, detector.coarse_out):
        assert (output_layer.bias[:7] != -5).any()
    spec = network.architecture.heads["objects"]
    assert (spec.labels, spec.lane_features) == (("vehicle",), True)
    (expected,) = run_network(Network.load(Bundle.open("default")), [street])
    (outputs,) = run_network(network.eval(), [street])
    for name in ("heatmap", "lanes", "view", "scores"):
        np.testing.assert_allclose(outputs[name], expected[name], atol=1e-4)


def test_train_view_learns_which_way_is_up_with_an_encoder_of_its_own(train_network, street):
    recipe = "view: {optimiser: {min_steps: 80, batch: 16}}"
    network = train_network("view", "--others", "others", "--init", "default_0_4", recipe=recipe)
    images = [network.preprocessing.resize_image(rgb) for rgb in (street, street[::-1, ::-1])]
    pixels = network.standardize_pixels(torch.from_numpy(np.stack(images)))
    logits = network.get_head(ViewNetwork)(pixels)
    assert [VIEW_CLASSES[index] for index in logits.argmax(1)] == ["road", "180"]


def test_train_network_builds_a_shared_backbone_and_trains_every_head(train_network):
    recipe = """
    extends: network
    sampling: {validation: 0.25}
    teachers: [{classic: spectral_residual}]
    objects: {graph: &short {min_steps: 2, max_steps: 2, batch: 2}}
    multitask:
      {teacher_frames: 2, mining_frames: 2, mixup_probability: 1, optimiser: {<<: *short, batch: 8}}
    """
    options = ["--lanes", "masks", "--others", "others", "--init", "default_0_4"]
    network = train_network("network", *options, recipe=recipe)
    assert list(network.heads) == ["view", "lanes", "objects", "decision"]
    assert network.architecture.heads["objects"].lane_features
    assert network.decision.spec.labels[:4] == ("forward", "stop", "left", "right")
    for name, module in {"attention": network.attention, **network.heads}.items():
        tracked_counts = [v for k, v in module.state_dict().items() if "num_batches_tracked" in k]
        assert all(count > 0 for count in tracked_counts), name
        assert all(parameter.isfinite().all() for parameter in module.parameters()), name
