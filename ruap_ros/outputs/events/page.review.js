// The review: a mark ("true", "false" or "") and a note for each event, kept in localStorage.
// Each event has its own key, so two tabs never overwrite each other's other events.
const STORAGE_PREFIX = "ruap-review:";
const EMPTY_REVIEW = { mark: "", note: "" };
const reviews = new Map();

const getReview = (event) => reviews.get(event.id) ?? EMPTY_REVIEW;
const listReviewedEvents = () => events.filter((event) => reviews.has(event.id));

function accessStorage(action) {
  try {
    action(localStorage);
  } catch {
    getElement("#storage-error").hidden = false;
  }
}

function loadReview(storage, key) {
  if (!key?.startsWith(STORAGE_PREFIX)) return;
  const id = key.slice(STORAGE_PREFIX.length);
  const text = storage.getItem(key);
  if (text) reviews.set(id, JSON.parse(text));
  else reviews.delete(id);
}

function loadReviews() {
  accessStorage((storage) => Object.keys(storage).forEach((key) => loadReview(storage, key)));
}

function saveReview(event, changes) {
  const review = { ...getReview(event), ...changes };
  const key = STORAGE_PREFIX + event.id;
  if (review.mark || review.note) {
    reviews.set(event.id, review);
    accessStorage((storage) => storage.setItem(key, JSON.stringify(review)));
  } else {
    reviews.delete(event.id);
    accessStorage((storage) => storage.removeItem(key));
  }
}

function formatCsvCell(value) {
  return typeof value === "number" ? String(value) : `"${value.replaceAll('"', '""')}"`;
}

function formatReviewRow(event) {
  const { mark, note } = getReview(event);
  // The apostrophe keeps a spreadsheet from evaluating the note as a formula.
  const safeNote = /^\s*[=+\-@]/.test(note) ? `'${note}` : note;
  return [...columns.map((column) => event[column]), mark, safeNote].map(formatCsvCell).join(",");
}

function exportReviews() {
  const lines = [[...columns, "review", "note"].join(","), ...listReviewedEvents().map(formatReviewRow)];
  const file = new Blob([lines.join("\r\n"), "\r\n"], { type: "text/csv;charset=utf-8" });
  createElement("a", { href: URL.createObjectURL(file), download: "review.csv" }).click();
}
