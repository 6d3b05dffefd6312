"""A back end that delegates to one back end while a faster one loads."""

import logging
import threading
from collections.abc import Callable, Sequence

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.errors import RuapError
from ruap_ros.model.backends.base import Backend
from ruap_ros.model.head import NamedArrays

_logger = logging.getLogger(__name__)


class UpgradingBackend:
    """Uses `initial` until `load_upgrade`, which runs on `upgrade_thread`, returns a back end.

    `name`, `precision` and `batches` are always those of the back end in use.
    """

    def __init__(self, initial: Backend, load_upgrade: Callable[[], Backend]) -> None:
        self._set_backend(initial)
        self.upgrade_thread = threading.Thread(
            target=self._upgrade_backend, args=(load_upgrade,), daemon=True
        )
        self.upgrade_thread.start()

    def run(self, frames: Sequence[Pixels]) -> list[NamedArrays]:
        return self._backend.run(frames)

    def _set_backend(self, backend: Backend) -> None:
        self._backend = backend
        self.name = backend.name
        self.precision = backend.precision
        self.batches = backend.batches

    def _upgrade_backend(self, load_upgrade: Callable[[], Backend]) -> None:
        try:
            self._set_backend(load_upgrade())
        except RuapError as error:
            _logger.warning("staying on the %s back end: %s", self.name, error)
        else:
            _logger.info("now on the %s back end (%s)", self.name, self.precision)
