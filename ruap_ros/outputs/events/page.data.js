// The page's data, and helpers for elements and text. The scripts share one scope.
"use strict";
const { kinds, columns, fields, recordings } = JSON.parse(document.getElementById("data").textContent);
const KMH_PER_MPS = 3.6;
const KIND_COLORS = {
  collision_risk: "#b3001b",
  not_slowing: "#d6249f",
  missed: "#8b5cf6",
  hard_braking: "#5b4bc4",
  cut_in: "#0891b2",
  car_ahead: "#3b82f6",
  person_ahead: "#f28118",
  rider_ahead: "#d9b310",
  red_light: "#f2555a",
  traffic_sign: "#74a822",
  attention_shift: "#14b0a2",
  lane_change: "#5c8a6e",
  no_view: "#8791a0",
};

function parseEvent(values, recording) {
  const event = { recording };
  fields.forEach((field, index) => (event[field] = values[index]));
  return event;
}

for (const recording of recordings) {
  recording.events = recording.events.map((values) => parseEvent(values, recording));
}
// Recordings that share a name, such as each day's front.mp4, are told apart by their path.
for (const group of Map.groupBy(recordings, ({ name }) => name).values()) {
  for (const recording of group.length > 1 ? group : []) {
    const [first] = recording.events;
    if (first) recording.name = first.source + first.topic;
  }
}
const events = recordings.flatMap((recording) => recording.events);

const getElement = (selector) => document.querySelector(selector);
const getKindColor = (kind) => KIND_COLORS[kind] ?? "#a1705a";
const getDuration = (item) => item.endTime - item.startTime;
const formatKind = (kind) => kind.replaceAll("_", " ");
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatDuration = (seconds) => (seconds < 60 ? `${seconds.toFixed(1)} s` : formatTime(seconds));
const formatPreciseTime = (seconds) => `${formatTime(seconds)}.${Math.floor(seconds * 10 + 1e-6) % 10}`;

function formatTime(seconds) {
  const pad = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  const minutes = seconds < 3600 ? Math.floor(seconds / 60) : `${Math.floor(seconds / 3600)}:${pad(seconds / 60)}`;
  return `${minutes}:${pad(seconds)}`;
}

function formatLocation(event) {
  if (event.recording.isStills) return event.source.split("/").at(-1);
  return `${formatTime(event.startTime)} in ${event.recording.name}`;
}

// Strings among `children` become text nodes, so a name is never parsed as markup.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function createMutedText(text, className = "") {
  return createElement("span", { className: `muted ${className}`, title: text }, text);
}

function setKind(element, kind) {
  element.dataset.kind = kind;
  element.style.setProperty("--kind", getKindColor(kind));
  return element;
}
