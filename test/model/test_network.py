import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from ruap_ros import Predictor, RuapError
from ruap_ros.model.architecture import Architecture, AttentionSpec
from ruap_ros.model.bundle import Bundle, Provenance
from ruap_ros.model.encoder import Encoder
from ruap_ros.model.heads.decision.spec import DecisionSpec
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.network import Network
from ruap_ros.model.regions import pool_cells
from ruap_training.export import write_bundle
from ruap_training.recipes.load import load_recipe


@pytest.fixture(scope="module")
def paper():
    recipe = load_recipe("paper")
    attention = recipe.network.model_copy(update={"scene": False})
    decision = DecisionSpec(form="paper", width=recipe.decision.width)
    torch.manual_seed(0)
    return Network(
        Architecture(attention=attention, heads={"decision": decision}), recipe.preprocessing
    ).eval()


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_paper_configuration_has_the_authors_size(paper):
    assert count_parameters(paper.attention.encoder) == 4_833_952
    assert count_parameters(paper.attention) == 5_415_233
    assert paper.attention.encoder.channels == [32, 64, 96, 128, 160]


@pytest.mark.slow
def test_the_paper_configuration_exports_and_runs(paper, street, tmp_path):
    labels = paper.decision.spec.labels
    write_bundle(paper, tmp_path / "model", dict.fromkeys(labels, 0.5), Provenance())
    result = Predictor(tmp_path / "model", "cpu")(street)
    assert (result.heatmap.shape, len(result.reasons), len(result.regions)) == ((224, 224), 21, 12)


@pytest.mark.slow
def test_encoder_accepts_any_timm_pyramid_up_to_a_layer():
    assert Encoder("resnet18", None).channels == [64, 64, 128, 256, 512]
    assert Encoder("resnet18", "layer3.0").strides == [2, 4, 8, 16]
    with pytest.raises(RuapError, match=r"layer4\.1"):
        Encoder("resnet18", "blocks.5")
    with pytest.raises(RuapError, match="over the limit"):
        Encoder("convnext_xxlarge", None)
    with pytest.raises(RuapError, match="decoder steps"):
        Network(Architecture(attention=AttentionSpec(decoder=(8,))), Preprocessing())


def test_cell_pooling_is_roi_align():
    features = torch.rand(1, 5, 112, 112)
    boxes = torch.tensor(
        [[0, 28 * x, 28 * y, 28 * x + 28, 28 * y + 28] for y in range(8) for x in range(8)]
    )
    expected = roi_align(features, boxes.float(), 7, 0.5, aligned=True).amax((2, 3))
    torch.testing.assert_close(pool_cells(features, 7)[0], expected)


@torch.no_grad()
def test_influence_is_the_fall_in_the_logit_when_a_region_is_removed(street):
    network = Network.load(Bundle.open("default"))
    network.drop_heads("view", "objects")
    pixels = torch.from_numpy(network.preprocessing.resize_image(street))[None]
    outputs = dict(zip(network.architecture.outputs, network(pixels), strict=True))
    fractions, scores, influence = (outputs[name] for name in ("shares", "scores", "influence"))
    head = network.decision
    source = head.features.select_input(
        None, network.compute_attention(pixels), outputs.get("lanes")
    )
    np.testing.assert_allclose(head(source, fractions).sigmoid(), scores, atol=1e-5)
    nodes, edges = head._build_graph(source, fractions)
    without_first = head._compute_logits(nodes[:, 1:], edges[:, None, 1:, 1:])[:, 0]
    np.testing.assert_allclose(head(source, fractions) - without_first, influence[:, 0], atol=1e-4)
