"""Small heads on a frozen backbone, and the files that hold them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import RuapError
from ruap_ros.core.files import write_atomically
from ruap_training.cache import Arrays, compute_digest
from ruap_training.datasets.samples import Sample
from ruap_training.teachers.backbones import BackboneSpec, get_shared_backbone

READOUT_DIRECTORY = Path(__file__).parent / "heads"
LAYOUT_CLASSES = ("other", "road", "vehicle", "person", "rider")
UPSCALE = 4
ReadoutKind = Literal["saliency", "layout"]


class ReadoutSpec(BaseModel):
    """Stored in a readout's file, beside its weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    task: ReadoutKind
    backbone: BackboneSpec
    channels: tuple[int, ...]
    trained_on: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()


class Readout(nn.Module):
    """Logits on a grid UPSCALE times finer than the backbone's finest layer."""

    def __init__(self, spec: ReadoutSpec) -> None:
        super().__init__()
        self.spec = spec
        width = 64 if spec.task == "layout" else 32
        self.laterals = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm2d(count, affine=False), nn.Dropout2d(0.15), nn.Conv2d(count, width, 1)
            )
            for count in spec.channels
        )
        self.mix = nn.Sequential(nn.GELU(), nn.Conv2d(width, width, 3, padding=1), nn.GELU())
        if spec.task == "layout":
            output_count = len(LAYOUT_CLASSES) * UPSCALE**2
            self.out = nn.Sequential(
                nn.Conv2d(width, output_count, 3, padding=1), nn.PixelShuffle(UPSCALE)
            )
        else:
            upsample = nn.Upsample(scale_factor=UPSCALE, mode="bicubic")
            self.out = nn.Sequential(nn.Conv2d(width, 1, 1), upsample)
            self.centre_pull = nn.Parameter(torch.ones(2))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Compute batch x class x height x width logits from the backbone's `features`."""
        size = features[0].shape[-2:]
        parts = [
            nn.functional.interpolate(lateral(feature), size, mode="bilinear")
            for lateral, feature in zip(self.laterals, features, strict=True)
        ]
        logits: Tensor = self.out(self.mix(torch.stack(parts).sum(0)))
        if self.spec.task == "layout":
            return logits
        y, x = (torch.linspace(-1, 1, n, device=logits.device) ** 2 for n in logits.shape[-2:])
        return logits - self.centre_pull[0] * x - self.centre_pull[1] * y[:, None]

    def save_weights(self, path: Path) -> None:
        """Write the weights and the spec to `path`, as one safetensors file."""
        with write_atomically(path) as staged:
            staged.write_bytes(save(self.state_dict(), {"readout": self.spec.model_dump_json()}))


class ReadoutTeacher:
    """A labeler that stores `map`: saliency with a sum of 1, or each layout class's probability.

    `source` is a shipped readout's name or a path, and `task` is what it must have learnt.
    """

    def __init__(self, source: str, task: ReadoutKind, device: torch.device) -> None:
        path = _find_readout(source)
        try:
            with safe_open(path, "pt") as file:
                spec = ReadoutSpec.model_validate_json((file.metadata() or {}).get("readout", ""))
            self._head = Readout(spec).eval().to(device)
            self._head.load_state_dict(load_file(path))
        except (SafetensorError, ValidationError, RuntimeError) as error:
            raise RuapError(
                f"{path} is not a readout; make one with `ruap train teacher`"
            ) from error
        if spec.task != task:
            raise RuapError(f"{path} is a {spec.task} readout; a {task} readout is needed here")
        self._backbone = get_shared_backbone(spec.backbone, device)
        self.name = path.stem
        self.key = compute_digest(path.read_bytes())
        self.terms = spec.terms

    @torch.no_grad()
    def __call__(self, frames: Sequence[Pixels], _samples: Sequence[Sample]) -> list[Arrays]:
        logits = self._head(self._backbone(frames)).float()
        if self._head.spec.task == "layout":
            maps = logits.softmax(1).cpu().numpy().astype(np.float16)
        else:
            maps = logits.flatten(1).softmax(1).view_as(logits[:, 0]).cpu().numpy()
        return [{"map": one} for one in maps]


def _find_readout(source: str) -> Path:
    for path in (READOUT_DIRECTORY / f"{source}.safetensors", Path(source).expanduser()):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.stem for path in READOUT_DIRECTORY.glob("*.safetensors")))
    raise RuapError(f"no readout {source!r}; name a .safetensors file, or one of {shipped}")
