// Keeps a page current. A countdown is only a display: the worker acts on the deadline.

const page = document.querySelector("[data-live-url]");
const offline = document.getElementById("offline");
let deadline;

// The server sends the time left rather than a moment, since the browser's clock may be wrong.
function readDeadline(source) {
  const secondsLeft = source.querySelector("[data-seconds-left]")?.dataset.secondsLeft ?? 0;
  deadline = performance.now() + 1000 * secondsLeft;
}

function clock(seconds) {
  const pad = (number) => String(number % 60).padStart(2, "0");
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(seconds)}`;
}

function drawCountdown() {
  const countdown = page.querySelector(".countdown");
  if (!countdown) return;
  const left = Math.max(0, deadline - performance.now()) / 1000;
  // Only the server knows what happens at zero, since the deadline may just have changed.
  countdown.textContent = left ? clock(Math.ceil(left)) : "Checking…";
  page.querySelector(".countdown + progress")?.setAttribute("value", left);
}

async function refresh() {
  const response = await fetch(page.dataset.liveUrl, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  readDeadline(fresh);
  for (const section of fresh.querySelectorAll("[data-version]")) {
    const shown = document.getElementById(section.id);
    // Replacing an unchanged section would take the focus from its buttons.
    if (shown.dataset.version !== section.dataset.version) shown.replaceWith(section);
  }
  drawCountdown();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(poll, 1000);
}

readDeadline(page);
drawCountdown();
setInterval(drawCountdown, 100);
setTimeout(poll, 1000);
