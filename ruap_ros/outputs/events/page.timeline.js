// A recording's timeline: a lane for each kind of event, the speed as a line, and a time axis.
// It is a canvas, since an element for each of 50,000 events would take seconds to lay out.
const TICK_INTERVALS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
const MAX_TICK_COUNT = 8;
const MIN_MARK_WIDTH = 4;
const MIN_LANE_HEIGHT = 6;
const MIN_PLOT_HEIGHT = 22;

class Timeline {
  // `view` gives isShown(event), getCurrentEvent() and openEvent(event).
  constructor(recording, view) {
    this.recording = recording;
    this.view = view;
    this.eventWidth = recording.isStills ? 1 : 0;
    const usedKinds = new Set(recording.events.map((event) => event.kind));
    this.lanes = kinds.filter((kind) => usedKinds.has(kind));
    this.speeds = recording.speeds ? recording.speeds.split(" ").map((pair) => pair.split(",").map(Number)) : [];
    this.maxSpeed = Math.max(1, ...this.speeds.map(([, speed]) => Math.abs(speed)));
    this.height = Math.max(MIN_PLOT_HEIGHT, MIN_LANE_HEIGHT * this.lanes.length);
    this.canvas = createElement("canvas", { style: `height:${this.height}px` });
    this.canvas.onmousemove = (pointer) => this.showTooltip(this.findEvent(pointer));
    this.canvas.onclick = (pointer) => {
      const event = this.findEvent(pointer);
      if (event) view.openEvent(event);
    };
    this.element = createElement("div", { className: "plot" }, this.canvas, this.createAxis());
  }

  toFraction(time) {
    const duration = Math.max(getDuration(this.recording) + this.eventWidth, 0.1);
    return (time - this.recording.startTime) / duration;
  }

  createAxis() {
    const { startTime, isStills } = this.recording;
    const minInterval = getDuration(this.recording) / MAX_TICK_COUNT;
    const interval = TICK_INTERVALS.find((value) => value >= minInterval) ?? 3600 * Math.ceil(minInterval / 3600);
    const axis = createElement("div", { className: "axis" });
    for (let time = Math.ceil(startTime / interval) * interval; this.toFraction(time) < 0.94; time += interval) {
      const label = isStills ? `#${time + 1}` : formatTime(time);
      axis.append(createElement("span", { style: `left:${100 * this.toFraction(time)}%` }, label));
    }
    return axis;
  }

  // Returns [x, y, width, height] in CSS pixels, on a canvas that is `plotWidth` wide.
  getMarkBox(event, plotWidth) {
    const x = Math.min(this.toFraction(event.startTime) * plotWidth, plotWidth - MIN_MARK_WIDTH);
    const right = this.toFraction(event.endTime + this.eventWidth) * plotWidth;
    const laneHeight = this.height / this.lanes.length;
    return [x, this.lanes.indexOf(event.kind) * laneHeight + 1, Math.max(right - x, MIN_MARK_WIDTH), laneHeight - 2];
  }

  findEvent({ offsetX, offsetY }) {
    const plotWidth = this.canvas.clientWidth;
    return this.recording.events.findLast((event) => {
      const [x, y, width, height] = this.getMarkBox(event, plotWidth);
      const isHit = offsetX >= x - 1 && offsetX <= x + width + 1 && offsetY >= y - 1 && offsetY <= y + height + 1;
      return isHit && this.view.isShown(event);
    });
  }

  showTooltip(event) {
    const speedText = this.speeds.length ? `The line is the speed, up to ${Math.round(this.maxSpeed * KMH_PER_MPS)} km/h` : "";
    this.canvas.style.cursor = event ? "pointer" : "";
    this.canvas.title = event ? `${formatKind(event.kind)}, ${formatLocation(event)}` : speedText;
  }

  draw(plotWidth = this.canvas.clientWidth) {
    this.canvas.width = plotWidth * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    for (const event of this.recording.events) {
      context.globalAlpha = this.view.isShown(event) ? 1 : 0.12;
      context.fillStyle = getKindColor(event.kind);
      context.fillRect(...this.getMarkBox(event, plotWidth));
    }
    context.globalAlpha = 1;
    context.strokeStyle = "#8791a0";
    for (const [time, speed] of this.speeds) {
      context.lineTo(this.toFraction(time) * plotWidth, 1 + (this.height - 2) * (1 - Math.abs(speed) / this.maxSpeed));
    }
    context.stroke();
    const current = this.view.getCurrentEvent();
    if (current?.recording === this.recording) {
      context.strokeStyle = getComputedStyle(document.body).color;
      context.lineWidth = 2;
      context.strokeRect(...this.getMarkBox(current, plotWidth));
    }
  }
}
