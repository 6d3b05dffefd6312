// The clip player. It has its own controls, because the browser's controls take the keyboard
// focus and cover the overlay's text.
const SEEK_STEP_S = 0.5;
let video = null;

function showThumbnail(event, message) {
  const image = event.thumbnail && createElement("img", { src: event.thumbnail, alt: "" });
  const text = message ?? (image ? "" : "No footage");
  video = null;
  getElement("#controls").hidden = true;
  getElement("#screen").replaceChildren(...[image, text && createElement("p", {}, text)].filter(Boolean));
}

function stopClip() {
  if (!video) return;
  video.onerror = video.ontimeupdate = video.onpause = video.onplay = video.onloadedmetadata = null;
  video.removeAttribute("src");
  video.load();
  video = null;
}

function playClip(event) {
  stopClip();
  if (!event.clip) return showThumbnail(event);
  video = createElement("video", { src: event.clip, autoplay: true, muted: true, loop: true, playsInline: true });
  video.onerror = () => showThumbnail(event, `${event.clip} is missing, or this browser cannot play it.`);
  video.ontimeupdate = video.onpause = video.onplay = video.onloadedmetadata = () => updateControls(event);
  video.onclick = togglePause;
  getElement("#screen").replaceChildren(video);
  getElement("#controls").hidden = false;
  updateControls(event);
}

function updateControls(event) {
  const duration = video.duration || Infinity;
  const spanStyle = getElement("#event-span").style;
  spanStyle.left = `${(100 * (event.startTime - event.clipStart)) / duration}%`;
  spanStyle.width = `${(100 * getDuration(event)) / duration}%`;
  Object.assign(getElement("#seek-input"), { max: video.duration || 1, value: video.currentTime });
  getElement("#pause").textContent = video.paused ? "Play" : "Pause";
  getElement("#clip-time").textContent = formatPreciseTime(event.clipStart + video.currentTime);
}

function togglePause() {
  // play() rejects if the clip is closed before it starts, which needs no handling.
  if (video?.paused) video.play().catch(() => {});
  else video?.pause();
}

function seekClip(seconds) {
  if (video?.duration) video.currentTime = Math.min(Math.max(video.currentTime + seconds, 0), video.duration - 0.01);
}

getElement("#pause").onclick = togglePause;
getElement("#seek-input").oninput = ({ target }) => (video.currentTime = target.valueAsNumber);
