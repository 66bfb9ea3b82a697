// Keeps an order's page current. The countdown is only a display: the worker cancels the order.

const page = document.querySelector("[data-live-url]");
let deadline;

// The server sends the time left rather than a moment, since the browser's clock may be wrong.
function readDeadline(source) {
  const secondsLeft = source.querySelector("[data-seconds-left]")?.dataset.secondsLeft ?? 0;
  deadline = performance.now() + 1000 * secondsLeft;
}

function drawCountdown() {
  const countdown = page.querySelector(".countdown");
  if (!countdown) return;
  const left = Math.max(0, deadline - performance.now()) / 1000;
  const whole = Math.ceil(left);
  countdown.textContent = `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
  page.querySelector("progress").value = left;
}

async function refresh() {
  const response = await fetch(page.dataset.liveUrl);
  if (!response.ok) return;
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
  } catch {
    // The site may be restarting, and the next poll will tell.
  }
  setTimeout(poll, 1000);
}

readDeadline(page);
drawCountdown();
setInterval(drawCountdown, 100);
setTimeout(poll, 1000);
