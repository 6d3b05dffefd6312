"""Loading pretrained models by name, with a one-line error if the hub cannot provide them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from ruap_ros.core.errors import RuapError


@contextmanager
def translate_hub_errors(model_name: str) -> Iterator[None]:
    """Raise a failure to load the pretrained model `model_name` as a RuapError."""
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise RuapError(
            f"cannot load the pretrained model {model_name} ({cause}); check its name, and that "
            "this machine can download it or has it cached"
        ) from error


def load_timm(model_name: str, **options: Any) -> nn.Module:
    """Load a pretrained timm model. `options` are passed to `timm.create_model`."""
    import timm

    with translate_hub_errors(model_name):
        model: nn.Module = timm.create_model(model_name, pretrained=True, **options)
    return model


def load_transformers(class_name: str, model_name: str) -> nn.Module:
    """Load a pretrained model through the class `class_name` of `transformers`."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_class = getattr(transformers, class_name)
    with translate_hub_errors(model_name):
        model: nn.Module = model_class.from_pretrained(model_name, use_safetensors=True)
    return model
