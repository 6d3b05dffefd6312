"""The vehicle's position from a topic of NavSatFix messages."""

import math
from typing import Any, NamedTuple

from ruap_ros.core.frame import SECOND
from ruap_ros.sources.speed import PoseDifferentiator
from ruap_ros.sources.synchronizer import TimeSynchronizer

_POSITION_TOLERANCE = 2 * SECOND
_STATUS_NO_FIX = -1
_EARTH_RADIUS_M = 6_371_000
_MIN_MOVING_SPEED = 3.0
_MAX_STANDING_SPEED = 0.1


class GnssFix(NamedTuple):
    """A latitude and longitude in degrees, and the speed between fixes in metres a second."""

    position: tuple[float, float]
    speed: float

    def is_consistent_with(self, speed: float) -> bool:
        """Return False if `speed`, in metres a second, is a standstill while the position moves."""
        return abs(speed) > _MAX_STANDING_SPEED or self.speed < _MIN_MOVING_SPEED


class GnssTrack:
    """One topic's recent valid fixes, by receive time: stamps are often satellite time."""

    def __init__(self) -> None:
        self._fixes: TimeSynchronizer[GnssFix] = TimeSynchronizer(_POSITION_TOLERANCE)
        self._differentiator = PoseDifferentiator()

    def add_message(self, message: Any, received: int) -> None:
        """Store the NavSatFix `message`, received at `received` nanoseconds, if valid."""
        position = (message.latitude, message.longitude)
        is_valid = abs(position[0]) <= 90 and abs(position[1]) <= 180 and any(position)
        if not is_valid or message.status.status == _STATUS_NO_FIX:
            return
        latitude, longitude = map(math.radians, position)
        point = (
            _EARTH_RADIUS_M * math.cos(latitude) * math.cos(longitude),
            _EARTH_RADIUS_M * math.cos(latitude) * math.sin(longitude),
            _EARTH_RADIUS_M * math.sin(latitude),
        )
        velocity = self._differentiator.update_velocity(received / SECOND, point)
        self._fixes.add_item(GnssFix(position, math.hypot(*velocity or ())), received)

    def find_fix(self, received: int) -> GnssFix | None:
        """Return the nearest fix within two seconds of the time `received`, in nanoseconds."""
        match = self._fixes.find_nearest(received)
        return match.value if match else None
