"""The schema of a recipe. default.yaml holds the values, and explains each."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ruap_ros.core.spec import ChannelCount, Spec
from ruap_ros.model.architecture import AttentionSpec, BackboneConfig
from ruap_ros.model.heads.medirl.spec import MedirlSpec
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.model.heads.objects.spec import DetectorSpec as ObjectDetectorSpec
from ruap_ros.model.heads.view.spec import ViewSpec
from ruap_ros.model.input_format import Preprocessing

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]


class SamplingSpec(Spec):
    """Which frames are kept, and how many are held out."""

    rate: PositiveFloat
    min_change: Fraction
    max_frames: Annotated[int, Field(ge=2)] | None
    validation: Annotated[float, Field(gt=0, le=0.5)]


class OnnxInput(Spec):
    """The input of an ONNX teacher: (pixels x scale - mean) / std, channels first."""

    width: PositiveInt
    height: PositiveInt
    channels: Literal["rgb", "bgr"] = "rgb"
    scale: PositiveFloat = 1 / 255
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)


class TeacherSpec(Spec):
    """One source of pseudo-labels."""

    readout: str | None = None
    onnx: str | None = None
    maps: str | None = None
    classic: Literal["spectral_residual"] | None = None
    input: OnnxInput | None = None
    output: Literal["map", "log"] = "map"
    weight: PositiveFloat = 1.0
    terms: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_one_source(self) -> "TeacherSpec":
        if sum(one is not None for one in (self.readout, self.onnx, self.maps, self.classic)) != 1:
            raise ValueError("a teacher has exactly one of readout, onnx, maps and classic")
        if (self.onnx is None) != (self.input is None):
            raise ValueError("an onnx teacher, and no other, declares its `input`")
        return self


class TeacherDetectorSpec(Spec):
    """A detector that labels frames, and the size at which it sees them."""

    model: str
    width: int = Field(ge=64, le=2048)
    height: int = Field(ge=64, le=2048)
    min_score: PositiveFraction


class KnowledgeSpec(Spec):
    """The Knowledge Embedding Block on the training labels, Eq. 1 to 5."""

    enabled: bool
    concatenate: bool
    classes: tuple[str, ...]
    coverage: PositiveFraction
    eta: PositiveFraction
    alpha: PositiveFloat


class GeometrySpec(Spec):
    """Weighting the labels toward the vanishing point."""

    enabled: bool
    floor: PositiveFloat
    sigma: PositiveFloat
    share: Fraction


class UncertaintySpec(Spec):
    """The Uncertainty Mining Branch, Eq. 6, 7 and 12."""

    enabled: bool
    stride: Literal[4, 8, 16, 32]
    width: ChannelCount


class SoftMixupSpec(Spec):
    """RoboMixup against corruption, Eq. 14."""

    enabled: bool
    top: PositiveFraction
    partners: PositiveInt


class CropMixupSpec(Spec):
    """RoboMixup against central bias, Eq. 15 to 17."""

    enabled: bool
    side: PositiveFraction
    beta: PositiveFloat
    eta: NonNegativeFloat


class AugmentationSpec(Spec):
    """The probability that a training frame gets each augmentation."""

    mirror: Fraction
    mounting: Fraction
    exposure: Fraction
    blur: Fraction
    noise: Fraction
    compression: Fraction


class GazeSpec(Spec):
    """Whether, and when, people's gaze is the label."""

    use: Literal["never", "only", "first", "last"]
    share: PositiveFraction


class OptimizerSpec(Spec):
    """AdamW's settings, and the length of a stage of training."""

    epochs: PositiveFloat
    min_steps: PositiveInt
    max_steps: PositiveInt | None
    batch: int = Field(ge=2)
    rate: PositiveFloat
    encoder_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat
    warmup: Fraction

    def scale_rate(self, factor: float) -> "OptimizerSpec":
        """Return a copy with `rate` multiplied by `factor`."""
        return self.model_copy(update={"rate": self.rate * factor})

    def set_step_count(self, step_count: float) -> "OptimizerSpec":
        """Return a copy that takes `step_count` steps, rounded, and at least one."""
        rounded = max(1, round(step_count))
        return self.model_copy(update={"min_steps": rounded, "max_steps": rounded})


class DecisionRecipe(Spec):
    """For the GCN over regions."""

    refit: bool
    form: Literal["shared", "paper"]
    selection: Literal["attention", "random", "none"]
    width: ChannelCount
    views: PositiveInt
    action_weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    min_examples: PositiveInt
    min_known: Fraction
    people_weight: PositiveInt
    calibrate: bool
    optimiser: OptimizerSpec


class ObjectsRecipe(Spec):
    """For `ruap train objects`."""

    network: ObjectDetectorSpec
    teacher: TeacherDetectorSpec
    min_examples: PositiveInt
    whole_frames: Fraction
    attention: dict[Literal[CLASS_NAMES], NonNegativeFloat]  # type: ignore[valid-type]
    init_rate: PositiveFloat
    optimiser: OptimizerSpec
    graph: OptimizerSpec


class AdaptRecipe(Spec):
    """For `ruap train adapt`."""

    frames: int = Field(ge=2)
    peak: PositiveFraction
    stride: PositiveFraction
    objects: OptimizerSpec
    attention: OptimizerSpec
    decision: OptimizerSpec


class ViewRecipe(Spec):
    """For `ruap train view`."""

    network: ViewSpec
    dropped: Fraction
    optimiser: OptimizerSpec


class MedirlRecipe(Spec):
    """For `ruap train medirl`."""

    network: MedirlSpec
    stopping_events: bool
    most_astray: Fraction
    repeats: PositiveInt
    optimiser: OptimizerSpec


class LossWeights(Spec):
    """The weight of each head's loss in `train network`."""

    attention: NonNegativeFloat
    objects: NonNegativeFloat
    lanes: NonNegativeFloat
    view: NonNegativeFloat
    decision: NonNegativeFloat


class MultitaskRecipe(Spec):
    """The settings of `train network`."""

    backbone: BackboneConfig
    teacher_frames: PositiveInt | None
    mining_frames: PositiveInt
    frozen_layers: NonNegativeInt
    mixup_probability: Fraction
    final_fraction: Fraction
    loss_weights: LossWeights
    optimiser: OptimizerSpec


class Recipe(Spec):
    """All the settings of training."""

    seed: NonNegativeInt
    sampling: SamplingSpec
    preprocessing: Preprocessing
    network: AttentionSpec
    teachers: tuple[TeacherSpec, ...] = Field(min_length=1)
    uniform: Fraction
    layout: str | None
    detector: TeacherDetectorSpec
    scene_weight: NonNegativeFloat
    knowledge: KnowledgeSpec
    geometry: GeometrySpec
    uncertainty: UncertaintySpec
    soft_mixup: SoftMixupSpec
    crop_mixup: CropMixupSpec
    camera: AugmentationSpec
    gaze: GazeSpec
    init_rate: PositiveFloat
    keep_heads: bool
    optimiser: OptimizerSpec
    decision: DecisionRecipe
    objects: ObjectsRecipe
    adapt: AdaptRecipe
    view: ViewRecipe
    medirl: MedirlRecipe
    multitask: MultitaskRecipe

    @model_validator(mode="after")
    def _check_sections(self) -> "Recipe":
        if self.scene_weight and not self.layout:
            raise ValueError("with `layout: null`, set `scene_weight: 0` too")
        if self.knowledge.enabled and self.knowledge.concatenate and not self.uncertainty.enabled:
            raise ValueError("knowledge.concatenate feeds the UMB; set uncertainty.enabled too")
        return self
