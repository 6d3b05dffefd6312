"""The paper's equations, against values computed independently."""

import math

import pytest
import torch
from torch import tensor

from ruap_ros.model.architecture import Architecture, AttentionSpec
from ruap_ros.model.input_format import Preprocessing
from ruap_ros.model.network import Network
from ruap_training.attention.mixup import (
    DynamicMixup,
    apply_reg_mixup,
    blend_batches,
    compute_soft_weight,
)
from ruap_training.attention.task import AttentionTask
from ruap_training.attention.uncertainty import (
    NonLocal,
    compute_kl_divergences,
    compute_uncertainty_loss,
)
from ruap_training.knowledge.geometry import make_gaussian_map
from ruap_training.recipes.load import load_recipe
from ruap_training.recipes.schema import SoftMixupSpec


def create_task(**overrides):
    torch.manual_seed(0)
    spec = AttentionSpec(
        encoder="test_resnet", cut=None, decoder=(16, 16, 8), readout=8, scene=False
    )
    network = Network(Architecture(attention=spec), Preprocessing(width=64, height=64))
    off = {"enabled": False}
    plain = dict.fromkeys(("knowledge", "uncertainty", "soft_mixup", "crop_mixup"), off)
    return AttentionTask(network, load_recipe("default", **plain | overrides), (1, 1))


def draw_blobs(points, side):
    return torch.stack(
        [
            torch.from_numpy(make_gaussian_map(point, 0.08, (side, side)))
            for point in points.tolist()
        ]
    )


def make_batch(count):
    """Make `count` images of a bright blob, which both teachers label."""
    points = 0.2 + 0.6 * torch.rand(count, 2)
    labels = draw_blobs(points, 16)[:, None].repeat(1, 2, 1, 1) + 1e-4
    pixels = 255 * draw_blobs(points, 64)[..., None].expand(-1, -1, -1, 3)
    return {"pixels": pixels, "labels": labels / labels.sum((2, 3), keepdim=True)}


def test_uncertainty_loss_is_equation_12_for_each_sample():
    labels = tensor([[[[0.5, 0.5]], [[1.0, 0.0]]], [[[0.25, 0.75]], [[0.25, 0.75]]]])
    divergence = compute_kl_divergences(tensor([[[0.25, 0.75]]] * 2).log(), labels)
    assert divergence.flatten().tolist() == pytest.approx(
        [0.5 * math.log(4 / 3), math.log(4), 0, 0], abs=1e-6
    )
    loss = compute_uncertainty_loss(
        divergence, tensor([[0.0, math.log(2)], [-1.0, 3.0]]), torch.ones(2)
    )
    assert loss.tolist() == pytest.approx([0.143841 + 0.693147 + 0.346574, 1.0], abs=1e-5)


def test_fused_non_local_block_is_softmax_attention():
    block = NonLocal(4)
    x = torch.randn(2, 4, 3, 5)
    query, key, value = block.project(x).flatten(2).chunk(3, 1)
    mixed = value @ (key.transpose(1, 2) @ query / 2).softmax(1)
    torch.testing.assert_close(block(x), x + block.out(mixed.view_as(x)))


@pytest.mark.slow
def test_uncertainty_branch_downweights_corrupted_labels_within_its_bound():
    task = create_task(uncertainty={"enabled": True, "stride": 8, "width": 16})

    def make_corrupted_batch(count):
        batch = make_batch(count)
        is_corrupted = torch.rand(count) < 0.4
        wrong = batch["labels"][is_corrupted, 1].roll(8, 2)
        batch["labels"][is_corrupted, 1] = wrong
        return batch, is_corrupted

    optimizer = torch.optim.Adam(task.parameters(), 3e-3)
    for _ in range(150):
        optimizer.zero_grad()
        task(make_corrupted_batch(16)[0]).backward()
        optimizer.step()
    batch, is_corrupted = make_corrupted_batch(64)
    with torch.no_grad():
        log_variance = task.eval().uncertainty(
            batch["labels"], None, task.predict_attention(batch["pixels"]).features
        )
    teacher_weights = torch.exp(-log_variance)
    assert 1 / math.e <= teacher_weights.min() <= teacher_weights.max() <= 1
    assert teacher_weights[is_corrupted, 1].mean() < 0.6 * teacher_weights[~is_corrupted, 1].mean()
    assert teacher_weights[is_corrupted, 1].mean() < 0.6 * teacher_weights[is_corrupted, 0].mean()


def test_concatenating_variant_feeds_the_mask_to_the_branch():
    task = create_task(
        uncertainty={"enabled": True}, knowledge={"enabled": True, "concatenate": True}
    ).eval()
    batch = make_batch(2)
    without, masked = (
        task.compute_sample_losses(batch | {"mask": torch.full((2, 1, 16, 16), m)})
        for m in (0.0, 1.0)
    )
    assert not torch.equal(without, masked)


def test_soft_attention_mixup_is_equation_14():
    first = {"pixels": torch.full((1, 1, 3, 3), 200.0), "labels": tensor([[[[1.0, 0.0, 0.0]]]])}
    second = {"pixels": torch.full((1, 1, 3, 3), 100.0), "labels": tensor([[[[0.0, 1.0, 0.0]]]])}
    mixed = blend_batches(
        first, second, compute_soft_weight(tensor([[[0.9, 0.1, 0.0]]]), tensor([[[0.3, 0.7, 0.0]]]))
    )
    assert mixed["pixels"][0, 0, :, 0].tolist() == pytest.approx([175, 112.5, 150])
    assert mixed["labels"].flatten().tolist() == pytest.approx([0.75 / 1.625, 0.875 / 1.625, 0])


def test_dynamic_selection_fills_existing_bins_above_the_mode_up_to_its_count():
    mixup = DynamicMixup(SoftMixupSpec(enabled=True, top=0.125, partners=2), (1, 2))
    mixup.mean_map += 0.1
    assert mixup.compute_divergences(tensor([[[0.25, 0.75]]])).item() == pytest.approx(
        0.5 * math.log(4 / 3), abs=1e-5
    )
    mixup.histogram[:5] = tensor([1.0, 3, 1, 0, 3])
    candidates = tensor([0.05, 0.15, 0.25, 0.25, 0.25, 0.35, 0.45])
    assert candidates[mixup.select_candidates(candidates)].tolist() == [0.25, 0.25]


def test_dynamic_mixup_blends_only_the_most_unusual_frames():
    mixup = DynamicMixup(SoftMixupSpec(enabled=True, top=0.125, partners=32), (1, 2))
    levels = tensor([0.5] * 5 + [0.99] + [0.5] * 2)
    batch = {
        "pixels": torch.stack([levels, 1 - levels], 1).view(8, 1, 2, 1),
        "labels": torch.ones(8, 1, 1, 2),
    }
    inputs = []

    def predict_maps(pixels):
        inputs.append(pixels)
        return pixels[..., 0] / pixels[..., 0].sum(2, keepdim=True)

    mixup(batch, predict_maps)
    assert inputs[1][:, 0, 0, 0].tolist() == pytest.approx([(0.99**2 + 0.25) / 1.49] * 7)


def test_regmixup_is_equation_13():
    torch.manual_seed(1)
    batch = {
        "pixels": tensor([0.0, 100.0]).view(2, 1, 1, 1),
        "labels": torch.eye(2).view(2, 1, 1, 2),
    }
    mixed = apply_reg_mixup(batch, 0.7)
    assert mixed["pixels"].flatten().tolist() == pytest.approx([30, 70])
    assert mixed["labels"].flatten().tolist() == pytest.approx([0.7, 0.3, 0.3, 0.7])


def test_four_terms_add_up_as_in_equation_17():
    # With one sample a batch, each mixed term equals its unmixed one.
    task = create_task(crop_mixup={"enabled": True, "eta": 0.5}).eval()
    frame = make_batch(1)
    crop = make_batch(1)
    total = task(frame | {f"crop_{key}": value for key, value in crop.items()})
    assert total.item() == pytest.approx(1.5 * (task(frame) + task(crop)).item(), rel=1e-4)
