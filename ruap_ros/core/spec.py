"""The base class of all configuration that users write or bundles store."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

ChannelCount = Annotated[int, Field(gt=0, le=512)]
"""The channels of a layer. The limit keeps a damaged or hostile file from allocating gigabytes."""


class Spec(BaseModel):
    """Immutable configuration that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
