"""Upgrade the lines of a results.jsonl of any release. No other module knows the older forms."""

from typing import Any

from ruap_ros.core.prediction import BLANK, GRID_SIZE, ROAD

Fields = dict[str, Any]


class RecordMigrator:
    """Upgrades the lines of one file, which it must be given in order."""

    def __init__(self) -> None:
        self._recording: tuple[str, str | None] | None = None
        self._first_stamp = 0.0

    def migrate_record(self, fields: Fields) -> Fields:
        """Return `fields` with the keys that later releases added.

        Raises:
            LookupError, TypeError: `fields` is the line of no release.
        """
        # After 0.4. Objects gained fields too, whose defaults in RoadObject mean "unknown".
        defaults: Fields = dict.fromkeys(
            ("source_fingerprint", "position", "lane_mask", "collision_risk", "lane_change")
        )
        if "view" not in fields:
            defaults |= self._derive_fields_of_0_4(fields)
        # 0.3 added objects. None says that the model had no detector.
        defaults["objects"] = None
        # 0.2 added MEDIRL.
        defaults |= {"scanpath": (), "task": None}
        return defaults | fields

    def _derive_fields_of_0_4(self, fields: Fields) -> Fields:
        """Return the fields that release 0.4 added, as far as the older `fields` imply them."""
        stamp = fields["stamp"]
        recording = (fields["source"], fields["topic"])
        if stamp is not None and recording != self._recording:
            self._recording = recording
            self._first_stamp = stamp
        # Each region is one cell of a grid over the frame. A blank frame had none.
        cell = fields["regions"][0] if fields["regions"] else None
        size = [round(cell[side] * GRID_SIZE) for side in ("width", "height")] if cell else [1, 1]
        return {
            "elapsed": None if stamp is None else stamp - self._first_stamp,
            "size": size,
            "speed": None,
            "view": ROAD if cell else BLANK,
            "remedy": "",
        }
