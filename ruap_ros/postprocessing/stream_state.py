"""All that the pipeline remembers of one stream, as plain data that can be pickled."""

from dataclasses import dataclass, field

from ruap_ros.core.bit_depth import BitDepthNormalizer
from ruap_ros.core.prediction import Prediction
from ruap_ros.core.timing import compute_dt
from ruap_ros.postprocessing.box_flow import BoxFlowEstimator
from ruap_ros.postprocessing.camera_fixed import CameraFixedFilter
from ruap_ros.postprocessing.geometry import HorizonFilter
from ruap_ros.postprocessing.lane_change import LaneChangeDetector
from ruap_ros.postprocessing.medirl.scanpath import ScanpathState
from ruap_ros.postprocessing.motion import MotionEstimator
from ruap_ros.postprocessing.smoothing import DecisionSmoother
from ruap_ros.postprocessing.tracking import Tracker
from ruap_ros.postprocessing.view import ViewDebouncer


@dataclass
class RoadState:
    """The state of the stages that run only while the view is a road."""

    tracker: Tracker = field(default_factory=Tracker)
    horizon: HorizonFilter = field(default_factory=HorizonFilter)
    camera_fixed: CameraFixedFilter = field(default_factory=CameraFixedFilter)
    box_flow: BoxFlowEstimator = field(default_factory=BoxFlowEstimator)
    motion: MotionEstimator = field(default_factory=MotionEstimator)
    lane_change: LaneChangeDetector = field(default_factory=LaneChangeDetector)
    smoother: DecisionSmoother = field(default_factory=DecisionSmoother)


@dataclass
class StreamState:
    """One stream's state. A still gets a new one, which is not kept."""

    bit_depth: BitDepthNormalizer = field(default_factory=BitDepthNormalizer)
    timestamp: float | None = None
    """Of the last frame that was processed, in seconds."""
    view: ViewDebouncer = field(default_factory=ViewDebouncer)
    road: RoadState = field(default_factory=RoadState)
    scanpath: ScanpathState = field(default_factory=ScanpathState)
    last_prediction: Prediction | None = None

    def begin_frame(self, timestamp: float | None) -> float | None:
        """Return `dt` for the frame at `timestamp`. If it follows no frame, reset; return None."""
        dt = compute_dt(self.timestamp, timestamp)
        if dt is None:
            self.reset()
        return dt

    def finish_frame(self, timestamp: float | None, prediction: Prediction) -> None:
        """Record `prediction` as the result of the frame at `timestamp` seconds."""
        self.timestamp = timestamp
        self.last_prediction = prediction

    def reset(self) -> None:
        """Forget all frames. Track ids continue, and so does the sensor's bit depth."""
        self.timestamp = None
        self.view = ViewDebouncer()
        self.road = RoadState(Tracker(next_id=self.road.tracker.next_id))
        self.scanpath = ScanpathState()
        self.last_prediction = None
