"""Creating a teacher from a recipe's entry. Only readouts import torch."""

from collections.abc import Sequence

from ruap_training.datasets.samples import Sample
from ruap_training.labeling import Labeler
from ruap_training.recipes.schema import TeacherSpec
from ruap_training.teachers.classic import ClassicTeacher
from ruap_training.teachers.external import MapsTeacher, OnnxTeacher


def load_teacher(spec: TeacherSpec, samples: Sequence[Sample] = ()) -> Labeler:
    """Load the teacher of `spec`. A directory of maps must have one for each of `samples`."""
    if spec.classic:
        return ClassicTeacher()
    if spec.readout is None:
        return OnnxTeacher(spec) if spec.onnx else MapsTeacher(spec, samples)
    from ruap_training.accelerator import get_accelerator
    from ruap_training.teachers.readout import ReadoutTeacher

    teacher = ReadoutTeacher(spec.readout, "saliency", get_accelerator().device)
    teacher.terms += spec.terms
    return teacher
