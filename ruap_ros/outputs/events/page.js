// The filters, the cards, the open event, the keyboard and the address.
const PAGE_SIZE = 120;
const TIMELINE_BATCH_SIZE = 12;
const DEFAULT_SORT = "severity";
const COMPARATORS = {
  severity: (a, b) => b.severity - a.severity || b.score - a.score,
  time: () => 0,
  score: (a, b) => b.score - a.score || getDuration(b) - getDuration(a),
  length: (a, b) => getDuration(b) - getDuration(a),
};
// The search terms that also match an event whose kind or detail matches the pattern.
const SYNONYMS = [
  [/person/, "pedestrians people persons walkers"],
  [/rider/, "riders cyclists bicycles bikes motorcycles motorcyclists motorbikes scooters"],
  [/vehicle|car ahead/, "vehicles cars trucks lorry bus vans"],
  [/light/, "traffic lights signals"],
  [/sign\b/, "stop traffic signs"],
  [/collision risk/, "collisions crash accident near-miss ttc"],
  [/hard braking/, "brakes harsh emergency deceleration"],
  [/cut in/, "cut-in cutin merge"],
];
const searchInput = getElement("#search");
const sortSelect = getElement("#sort");
const reviewSelect = getElement("#review-filter");
const noteInput = getElement("#note");
const detailsPanel = getElement("#details");
const state = {
  kinds: new Set(),
  recordingNames: new Set(),
  shownEvents: [],
  shownSet: new Set(),
  pageIndex: 0,
  // The current event stays set when it is closed, so that J continues from it.
  currentEvent: null,
  isOpen: false,
};
const timelineView = {
  isShown: (event) => state.shownSet.has(event),
  getCurrentEvent: () => state.currentEvent,
  openEvent,
};
const cardsByEvent = new Map();
let listedRecordings = [];
let timelines = [];
let detailsTimeline = null;

function getSearchText(event) {
  if (!event.searchText) {
    const description = formatKind(`${event.kind}\n${event.detail}`);
    const synonyms = SYNONYMS.filter(([pattern]) => pattern.test(description)).map(([, terms]) => terms);
    event.searchText = [description, formatKind(`${event.recording.name}\n${event.part || event.source}`), ...synonyms].join("\n").toLowerCase();
  }
  return `${event.searchText}\n${getReview(event).note.toLowerCase()}`;
}

function filterEvents() {
  const terms = formatKind(searchInput.value.toLowerCase()).split(/[\s,]+/).filter(Boolean);
  const reviewFilter = reviewSelect.value;
  return events.filter(
    (event) =>
      (!state.kinds.size || state.kinds.has(event.kind)) &&
      (!state.recordingNames.size || state.recordingNames.has(event.recording.name)) &&
      (!reviewFilter || reviewFilter === (getReview(event).mark || "unmarked")) &&
      terms.every((term) => getSearchText(event).includes(term)),
  );
}

function applyFilters() {
  state.shownEvents = filterEvents().sort(COMPARATORS[sortSelect.value]);
  state.shownSet = new Set(state.shownEvents);
  const shownCount = state.shownEvents.length;
  const isFiltered = Boolean(state.kinds.size || state.recordingNames.size || searchInput.value || reviewSelect.value);
  getElement("#clear").hidden = !isFiltered;
  getElement("#shown").textContent = isFiltered ? `${shownCount.toLocaleString("en")} shown` : "";
  getElement("#empty").hidden = shownCount > 0;
  getElement("#empty").textContent = events.length ? "No event passes these filters." : "No events were found.";
  for (const button of getElement("#kinds").children) button.ariaPressed = state.kinds.has(button.dataset.kind);
  state.currentEvent = null;
  closeDetails();
  renderTimelines();
  renderPage(0);
}

function changeFilters() {
  applyFilters();
  saveAddress();
}

function toggleFilter(selected, value) {
  if (!selected.delete(value)) selected.add(value);
  changeFilters();
}

function clearFilters() {
  state.kinds.clear();
  state.recordingNames.clear();
  searchInput.value = reviewSelect.value = "";
  changeFilters();
}

function createTimelineRow(timeline) {
  const { name, isStills, events: recordingEvents } = timeline.recording;
  const duration = getDuration(timeline.recording);
  const size = isStills ? formatCount(duration + 1, "still") : formatDuration(duration);
  const summary = createMutedText(`${size}, ${formatCount(recordingEvents.length, "event")}`);
  const button = createElement("button", { title: `Show only ${name}` }, name, createElement("br"), summary);
  button.ariaPressed = state.recordingNames.has(name);
  button.onclick = () => toggleFilter(state.recordingNames, name);
  return createElement("div", { className: "timeline" }, button, timeline.element);
}

// Rows are added as the list scrolls, so that thousands of recordings open as fast as a few.
function appendTimelines(count) {
  const batch = listedRecordings.slice(timelines.length, timelines.length + count);
  const added = batch.map((recording) => new Timeline(recording, timelineView));
  timelines.push(...added);
  getElement("#timelines").append(...added.map(createTimelineRow));
  drawTimelines(added);
}

function drawTimelines(list) {
  const plotWidth = list[0]?.canvas.clientWidth;
  for (const timeline of list) timeline.draw(plotWidth);
}

// A search lists only the recordings that it matches.
function renderTimelines() {
  const container = getElement("#timelines");
  const { scrollTop } = container;
  const rowCount = Math.max(timelines.length, TIMELINE_BATCH_SIZE);
  const matching = searchInput.value && new Set(state.shownEvents.map((event) => event.recording));
  listedRecordings = recordings.filter((item) => !matching || matching.has(item) || state.recordingNames.has(item.name));
  timelines = [];
  container.replaceChildren();
  appendTimelines(rowCount);
  container.scrollTop = scrollTop;
}

function createCard(event) {
  const { mark, note } = getReview(event);
  const image = event.thumbnail && createElement("img", { loading: "lazy", src: event.thumbnail, alt: "" });
  const durationText = getDuration(event) ? formatDuration(getDuration(event)) : "1 frame";
  const thumbnail = createElement(
    "span",
    { className: "thumbnail" },
    image || "No footage",
    !event.recording.isStills && createElement("span", { className: event.clip ? "duration playable" : "duration" }, durationText),
    (mark || note) && createElement("span", { className: "mark", title: note }, [mark, note && "note"].filter(Boolean).join(", ")),
  );
  const createRow = (...children) => createElement("span", { className: "row" }, ...children);
  const card = createElement(
    "button",
    { className: "card", ariaCurrent: event === state.currentEvent, onclick: () => openEvent(event) },
    thumbnail,
    createRow(
      createElement("span", { className: "kind grow" }, formatKind(event.kind)),
      createElement("span", { className: "severity", title: "Severity" }, event.severity.toFixed(2)),
    ),
    createRow(createMutedText(event.detail || "\u00a0", "grow")),
    createRow(createMutedText(formatLocation(event), "grow")),
  );
  card.dataset.mark = mark;
  cardsByEvent.set(event, card);
  return setKind(card, event.kind);
}

function renderPage(pageIndex) {
  const shownCount = state.shownEvents.length;
  const first = pageIndex * PAGE_SIZE;
  const last = Math.min(first + PAGE_SIZE, shownCount);
  state.pageIndex = pageIndex;
  cardsByEvent.clear();
  getElement("#cards").replaceChildren(...state.shownEvents.slice(first, last).map(createCard));
  getElement("#pager").hidden = shownCount <= PAGE_SIZE;
  getElement("#pager span").textContent = `${first + 1} to ${last} of ${shownCount}`;
  getElement("#previous-page").disabled = first === 0;
  getElement("#next-page").disabled = last === shownCount;
  getElement("main").scrollTop = 0;
}

function changePage(step) {
  state.currentEvent = null;
  closeDetails();
  renderPage(state.pageIndex + step);
  saveAddress();
}

function listFacts(event) {
  const formatValue = (value, digits, unit) => (value === "" ? "" : `${value.toFixed(digits)} ${unit}`);
  const { isStills } = event.recording;
  return [
    ["File", event.part ? `${event.part} at ${formatPreciseTime(event.part_elapsed)}` : event.source],
    ["Topic", event.topic],
    ["Time", isStills ? "" : `${formatPreciseTime(event.startTime)} to ${formatPreciseTime(event.endTime)}`],
    ["Severity", event.severity.toFixed(2)],
    ["Score", event.score.toFixed(2)],
    ["Min. time to collision", formatValue(event.min_time_to_collision, 1, "s")],
    ["Min. distance", formatValue(event.min_distance, 1, "m")],
    ["Speed", formatValue(event.speed && event.speed * KMH_PER_MPS, 0, "km/h")],
    ["Position", event.latitude === "" ? "" : `${event.latitude.toFixed(5)}, ${event.longitude.toFixed(5)}`],
  ].filter(([, value]) => value);
}

function renderDetails(event, index) {
  setKind(detailsPanel, event.kind).hidden = false;
  getElement("#details-kind").textContent = formatKind(event.kind);
  getElement("#details-text").textContent = getElement("#details-text").title = event.detail;
  getElement("#position").textContent = index < 0 ? "" : `${index + 1} of ${state.shownEvents.length}`;
  const facts = listFacts(event).map(([label, value]) => createElement("span", {}, createMutedText(label), ` ${value}`));
  getElement("#facts").replaceChildren(...facts);
  getElement("#replay").hidden = !event.playCommand;
  getElement("#command").textContent = getElement("#command").title = event.playCommand;
  getElement("#copy").textContent = "Copy play";
  Object.assign(getElement("#bag-link"), { href: event.bag, hidden: !event.bag });
  detailsTimeline = new Timeline(event.recording, timelineView);
  getElement("#details-timeline").replaceChildren(detailsTimeline.element);
  renderReview(event);
  playClip(event);
}

function openEvent(event) {
  const index = state.shownEvents.indexOf(event);
  const pageIndex = Math.floor(index / PAGE_SIZE);
  cardsByEvent.get(state.currentEvent)?.removeAttribute("aria-current");
  state.currentEvent = event;
  state.isOpen = true;
  if (index >= 0 && pageIndex !== state.pageIndex) renderPage(pageIndex);
  renderDetails(event, index);
  redrawTimelines();
  cardsByEvent.get(event)?.scrollIntoView({ block: "nearest" });
  detailsPanel.focus({ preventScroll: true });
  saveAddress();
}

function closeDetails() {
  state.isOpen = false;
  detailsPanel.hidden = true;
  detailsTimeline = null;
  stopClip();
}

function closeEvent() {
  closeDetails();
  redrawTimelines();
  cardsByEvent.get(state.currentEvent)?.focus();
  saveAddress();
}

function stepEvent(step) {
  const index = state.shownEvents.indexOf(state.currentEvent);
  const event = index < 0 ? state.shownEvents[state.pageIndex * PAGE_SIZE] : state.shownEvents[index + step];
  if (event) openEvent(event);
  else if (state.currentEvent && !state.isOpen) openEvent(state.currentEvent);
}

function redrawTimelines() {
  drawTimelines(timelines);
  detailsTimeline?.draw();
}

function renderReview(event) {
  cardsByEvent.get(event)?.replaceWith(createCard(event));
  if (event !== state.currentEvent) return;
  const { mark, note } = getReview(event);
  getElement("#mark-true").ariaPressed = mark === "true";
  getElement("#mark-false").ariaPressed = mark === "false";
  if (noteInput.value !== note) noteInput.value = note;
}

function renderExportButton() {
  const count = listReviewedEvents().length;
  getElement("#export").textContent = count ? `Export review (${count})` : "Export review";
  getElement("#export").disabled = !count;
}

function changeReview(changes) {
  saveReview(state.currentEvent, changes);
  renderReview(state.currentEvent);
  renderExportButton();
}

function toggleMark(mark) {
  changeReview({ mark: getReview(state.currentEvent).mark === mark ? "" : mark });
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText(state.currentEvent.playCommand);
    getElement("#copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(getElement("#command"));
  }
}

function saveAddress() {
  const entries = [
    ...[...state.kinds].map((kind) => ["kind", kind]),
    ...[...state.recordingNames].map((name) => ["recording", name]),
    ["search", searchInput.value],
    ["review", reviewSelect.value],
    ["sort", sortSelect.value !== DEFAULT_SORT && sortSelect.value],
    ["page", state.pageIndex && state.pageIndex + 1],
    ["event", state.isOpen && state.currentEvent.id],
  ];
  history.replaceState(null, "", `#${new URLSearchParams(entries.filter(([, value]) => value))}`);
}

function loadAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  state.kinds = new Set(parameters.getAll("kind"));
  state.recordingNames = new Set(parameters.getAll("recording"));
  searchInput.value = parameters.get("search") ?? "";
  for (const [select, name] of [[reviewSelect, "review"], [sortSelect, "sort"]]) {
    select.value = parameters.get(name);
    select.selectedIndex = Math.max(select.selectedIndex, 0);
  }
  applyFilters();
  const pageIndex = Number.parseInt(parameters.get("page")) - 1;
  if (pageIndex > 0 && pageIndex * PAGE_SIZE < state.shownEvents.length) renderPage(pageIndex);
  const eventId = parameters.get("event");
  const event = eventId && events.find(({ id }) => id === eventId);
  if (event) openEvent(event);
}

const GLOBAL_KEYS = { j: () => stepEvent(1), k: () => stepEvent(-1) };
const OPEN_EVENT_KEYS = {
  escape: closeEvent,
  " ": togglePause,
  arrowleft: () => seekClip(-SEEK_STEP_S),
  arrowright: () => seekClip(SEEK_STEP_S),
  t: () => toggleMark("true"),
  f: () => toggleMark("false"),
  n: () => noteInput.focus(),
};

function handleKey(keyEvent) {
  if (keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey || keyEvent.isComposing) return;
  const key = keyEvent.key.toLowerCase();
  let action = GLOBAL_KEYS[key] ?? (state.isOpen && OPEN_EVENT_KEYS[key]);
  if (keyEvent.target === searchInput || keyEvent.target === noteInput) {
    action = (key === "escape" || key === "enter") && (() => keyEvent.target.blur());
  }
  if (!action) return;
  keyEvent.preventDefault();
  action();
}

function createKindButtons() {
  const counts = new Map();
  for (const { kind } of events) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  for (const kind of kinds.filter((name) => counts.has(name))) {
    const button = createElement("button", {}, `${formatKind(kind)} `, createMutedText(counts.get(kind).toLocaleString("en")));
    button.onclick = () => toggleFilter(state.kinds, kind);
    getElement("#kinds").append(setKind(button, kind));
  }
}

function addListeners() {
  const clickHandlers = {
    "#clear": clearFilters,
    "#export": exportReviews,
    "#previous-page": () => changePage(-1),
    "#next-page": () => changePage(1),
    "#previous-event": () => stepEvent(-1),
    "#next-event": () => stepEvent(1),
    "#close": closeEvent,
    "#mark-true": () => toggleMark("true"),
    "#mark-false": () => toggleMark("false"),
    "#copy": copyCommand,
  };
  for (const [selector, handler] of Object.entries(clickHandlers)) getElement(selector).onclick = handler;
  searchInput.oninput = sortSelect.onchange = reviewSelect.onchange = changeFilters;
  noteInput.oninput = () => changeReview({ note: noteInput.value });
  getElement("#timelines").onscroll = ({ target }) => {
    if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) appendTimelines(TIMELINE_BATCH_SIZE);
  };
  document.onkeydown = handleKey;
  window.onhashchange = loadAddress;
  window.onresize = redrawTimelines;
  window.onstorage = ({ storageArea, key }) => {
    loadReview(storageArea, key);
    events.filter(({ id }) => key === STORAGE_PREFIX + id).forEach(renderReview);
    renderExportButton();
  };
}

loadReviews();
createKindButtons();
addListeners();
renderExportButton();
loadAddress();
