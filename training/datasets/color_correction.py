"""Recordings in the colors that an adapted model sees."""

from dataclasses import replace
from functools import partial

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.frame import Frame, Recording
from ruap_ros.model.color_correction import ColorCorrection


def apply_color_correction(recording: Recording, correction: ColorCorrection) -> Recording:
    """Return `recording` with `correction` applied, to fine-tune a bundle that has it."""
    corrected = recording.map_frames(partial(map, partial(_correct_frame, correction)))
    return replace(corrected, filter_key=f"{recording.filter_key} {correction.matrix}")


def _correct_frame(correction: ColorCorrection, frame: Frame) -> Frame:
    return replace(frame, decode=partial(_decode_corrected, correction, frame), rescale=None)


def _decode_corrected(correction: ColorCorrection, frame: Frame) -> Pixels:
    return correction.correct_colors(frame.decode())
