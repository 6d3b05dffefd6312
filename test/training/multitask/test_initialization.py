import numpy as np
import pytest
import torch

from ruap_ros.model.architecture import SHARED_INPUT, Architecture, BackboneConfig
from ruap_ros.model.bundle import Bundle
from ruap_ros.model.heads.objects.spec import ObjectsSpec
from ruap_ros.model.network import Network
from ruap_training.multitask.initialization import embed_detector


@pytest.mark.slow
@torch.no_grad()
def test_embed_detector_preserves_the_fine_levels_outputs(street):
    source = Network.load(Bundle.open("default_0_4")).objects.detector
    architecture = Architecture(backbone=BackboneConfig(), heads={"objects": ObjectsSpec()})
    network = Network(architecture, SHARED_INPUT).eval()
    pixels = torch.from_numpy(np.stack([SHARED_INPUT.resize_image(street)]))
    embed_detector(network, source, pixels.flip(2))
    fine_level, _ = network.objects.detector(pixels, network.attention.encoder(pixels))
    torch.testing.assert_close(fine_level, source(pixels), atol=1e-3, rtol=0)
