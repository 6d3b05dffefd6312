"""A bundle's reward network and value iteration. It is small, and always runs on the CPU."""

from typing import Any

import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.errors import BackendError
from ruap_ros.model.heads.medirl.spec import MedirlSpec


class Planner:
    """The exported `Policy` of `spec`, in an ONNX Runtime `session`."""

    def __init__(self, spec: MedirlSpec, session: Any) -> None:
        self.spec = spec
        self._session = session

    def __call__(self, state: Array, cell: int) -> tuple[Array, Array]:
        """Return each cell's probability of being fixated after `cell`, and its visitation.

        `state` is the foveated state, ROWS x COLUMNS x CHANNEL_COUNT.
        """
        feed = {"state": state[None], "cell": np.array([cell])}
        probabilities, visitation = self._session.run(None, feed)
        if not np.isfinite(visitation).all():
            raise BackendError("MEDIRL's planner gave NaN; copy the bundle again, or retrain it")
        return probabilities[0], visitation[0]
