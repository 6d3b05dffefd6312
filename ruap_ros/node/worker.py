"""Inference outside the executor's thread, always on each camera's newest frame."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.bit_depth import BitDepthNormalizer
from ruap_ros.core.concurrency import get_thread_count
from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.core.cues import Cues
from ruap_ros.core.errors import FrameError, RuapError
from ruap_ros.core.frame import SECOND
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Prediction
from ruap_ros.node.camera_pipeline import CameraPipeline, ReceivedImage
from ruap_ros.node.parameters import Parameters
from ruap_ros.outputs.messages import OverlayStyle
from ruap_ros.predictor import Predictor
from ruap_ros.render import DEFAULT_MAX_WIDTH
from ruap_ros.sources.decode import decode_reduced
from ruap_ros.sources.serialization import deserialize_message, get_stamp

_LOG_INTERVAL_S = 5.0
_RELOAD_DELAY_S = 2.0
"""A back end that has failed for this long is reloaded."""
_RELOAD_BACKOFF_S = 5.0


class _DecodedFrame(NamedTuple):
    camera: CameraPipeline
    received_time: float
    header: Any
    stamp_s: float
    rgb: Pixels
    reduction: int
    """The source frame is this many times as wide as `rgb`."""
    cues: Cues

    def build_result(self, prediction: Prediction) -> FrameResult:
        return FrameResult(
            prediction=prediction.scale_coordinates(self.reduction),
            topic=self.camera.topic,
            stamp=self.stamp_s,
            speed=self.cues.speed,
            header=self.header,
            load_image=lambda: self.rgb,
            camera=self.camera.settings,
        )


class InferenceWorker:
    """A thread pool that runs cameras concurrently, and each camera's frames in order.

    `get_parameters` returns the node's current parameters, and `logger` is its ROS logger.
    """

    def __init__(
        self, predictor: Predictor, get_parameters: Callable[[], Parameters], logger: Any
    ) -> None:
        self._predictor = predictor
        self._get_parameters = get_parameters
        self._logger = logger
        self._pending_images: dict[CameraPipeline, ReceivedImage] = {}
        self._busy_cameras: set[CameraPipeline] = set()
        self._next_frame_times: dict[CameraPipeline, float] = {}
        self._last_log_times: dict[CameraPipeline, float] = {}
        self._normalizers: dict[CameraPipeline, BitDepthNormalizer] = {}
        self._condition = threading.Condition()
        self._is_stopping = False
        self._failing_since: float | None = None
        thread_count = min(len(get_parameters().image_topics), get_thread_count())
        self._threads = [
            threading.Thread(target=self._run_loop, name="inference", daemon=True)
            for _ in range(thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def submit_image(self, image: ReceivedImage) -> None:
        """Queue `image`, replacing any that its camera has pending."""
        camera = image.camera
        if not self._acquire_rate_slot(camera, image.message.time):
            camera.diagnostics.record_skipped()
            return
        with self._condition:
            if camera in self._pending_images:
                camera.diagnostics.record_skipped()
            self._pending_images[camera] = image
            self._condition.notify()

    def stop_threads(self) -> None:
        """Finish the frames in progress, and count the pending ones as skipped."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()
        for camera in self._pending_images:
            camera.diagnostics.record_skipped()

    def _acquire_rate_slot(self, camera: CameraPipeline, now: float) -> bool:
        """Return True, and advance the schedule, if `max_rate` admits a frame of `camera` `now`."""
        max_rate = self._get_parameters().max_rate
        if not max_rate:
            return True
        period = 1 / max_rate
        due_time = min(self._next_frame_times.get(camera, 0.0), now + period)
        if now < due_time:
            self._next_frame_times[camera] = due_time
            return False
        self._next_frame_times[camera] = max(due_time + period, now + period / 2)
        return True

    def _get_ready_cameras(self) -> list[CameraPipeline]:
        """Return the idle cameras that have a pending image, longest waiting first."""
        return [camera for camera in self._pending_images if camera not in self._busy_cameras]

    def _run_loop(self) -> None:
        cameras: list[CameraPipeline] = []
        while True:
            with self._condition:
                self._busy_cameras.difference_update(cameras)
                self._condition.wait_for(lambda: self._get_ready_cameras() or self._is_stopping)
                if self._is_stopping:
                    return
                cameras = self._get_ready_cameras()
                if not self._predictor.backend.batches:
                    cameras = cameras[:1]
                cameras.sort(key=lambda camera: camera.topic)
                self._busy_cameras.update(cameras)
                images = [self._pending_images.pop(camera) for camera in cameras]
            self._process_images(images)

    def _decode_image(self, image: ReceivedImage, overlay_width: int) -> _DecodedFrame:
        camera, received = image
        message = deserialize_message(received.data, received.message_type)
        stamp = get_stamp(message.header)
        stamp_s = stamp / SECOND
        if camera not in self._normalizers:
            self._normalizers[camera] = BitDepthNormalizer(camera.settings.bits)
        min_width = self._predictor.get_min_decode_width(overlay_width, camera.topic)
        normalize = partial(self._normalizers[camera], stamp=stamp_s)
        rgb, reduction = decode_reduced(message, min_width, normalize)
        height, width = rgb.shape[:2]
        # Raise for a crop that does not fit here, where it cannot fail other cameras' frames.
        CropTransform.from_camera(camera.settings, width, height)
        cues = camera.read_cues(stamp, received.time, (width * reduction, height * reduction))
        return _DecodedFrame(camera, received.time, message.header, stamp_s, rgb, reduction, cues)

    def _process_images(self, images: list[ReceivedImage]) -> None:
        """Decode, predict and publish. No exception ends the thread: each is counted instead."""
        parameters = self._get_parameters()
        style = OverlayStyle(parameters.overlay_width, parameters.overlay_opacity)
        frames: deque[_DecodedFrame] = deque()
        for image in images:
            try:
                frames.append(self._decode_image(image, max(style.width, DEFAULT_MAX_WIDTH)))
            except Exception as error:
                self._record_failure(image.camera, error)
        try:
            predictions = self._predictor.batch(
                [frame.rgb for frame in frames],
                [frame.stamp_s for frame in frames],
                [frame.camera.topic for frame in frames],
                [frame.cues for frame in frames],
                smoothing=parameters.smoothing,
            )
            for prediction in predictions:
                frame = frames[0]
                frame.camera.publish_result(
                    frame.build_result(prediction), style, frame.received_time
                )
                frames.popleft()
                self._failing_since = None
        except Exception as error:
            for frame in frames:
                self._record_failure(frame.camera, error)
            self._reload_failing_backend()

    def _reload_failing_backend(self) -> None:
        """Reload the back end once it has failed for _RELOAD_DELAY_S; `auto` may pick another."""
        with self._condition:
            now = time.monotonic()
            self._failing_since = self._failing_since or now
            if now - self._failing_since < _RELOAD_DELAY_S:
                return
            self._failing_since = now + _RELOAD_BACKOFF_S
        try:
            self._predictor.reload_backend()
        except RuapError as error:
            self._logger.warning(f"the back end does not restart: {error}")
        else:
            self._logger.info(f"restarted on the {self._predictor.backend.name} back end")

    def _record_failure(self, camera: CameraPipeline, error: Exception) -> None:
        now = time.monotonic()
        is_bad_frame = isinstance(error, FrameError)
        count = camera.diagnostics.record_failure(str(error), now, is_bad_frame=is_bad_frame)
        if now - self._last_log_times.get(camera, -math.inf) >= _LOG_INTERVAL_S:
            self._last_log_times[camera] = now
            self._logger.warning(f"{camera.topic}: skipped a frame ({count} so far): {error}")
