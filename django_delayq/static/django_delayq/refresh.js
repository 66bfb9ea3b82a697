"use strict";
{
  // Keeps the live part of a page up to date, for as long as that part asks for it.
  //
  // A fresh copy is first laid out unseen. If it leaves everything that is in use where it is, the
  // page is patched to match. Otherwise the copy waits, and the status line shows its warning.
  // Nothing counts as in use once the page is unattended, or a wall display could wait for ever.
  const live = document.getElementById("delayq-live");
  const line = document.getElementById("delayq-freshness");

  const LATE_MS = 5_000;
  const TIMEOUT_MS = 20_000;
  const IDLE_MS = 60_000;
  const UNATTENDED_MS = 300_000;
  const BUTTONS = "button, .delayq-button";
  const BLOCKS = "a, button, summary, th, td, p, li, h2, pre, figure, div";

  // Patching

  const textsIn = function* (root) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) if (walker.currentNode.data.trim()) yield walker.currentNode;
  };

  // A node is only ever patched into one with the same key, so no control changes its action or its row.
  const keyOf = (node) => {
    if (!(node instanceof Element)) return node.nodeName;
    const key = [node.nodeName, ...["id", "name", "href", "action", "formaction"].map((name) => node.getAttribute(name))];
    if (node.matches("button, tr, li, section, dl > div, h2, pre")) {
      const [first] = textsIn(node);
      key.push(first?.parentElement.closest("a")?.getAttribute("href") ?? first?.data.trim());
    } else if (!node.matches("a, th, td")) {
      key.push(node.classList[0]);
    }
    return key.join(" ");
  };

  // Maps each node that stays to its fresh twin. Among siblings, the longest common subsequence of keys stays.
  const pair = (old, fresh, twins = new Map()) => {
    twins.set(old, fresh);
    const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
    const [oldKeys, newKeys] = [olds.map(keyOf), news.map(keyOf)];
    const common = Array.from({ length: olds.length + 1 }, () => new Uint16Array(news.length + 1));
    for (let i = olds.length - 1; i >= 0; i--) {
      for (let j = news.length - 1; j >= 0; j--) {
        common[i][j] = oldKeys[i] === newKeys[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
      }
    }
    for (let i = 0, j = 0; common[i][j]; ) {
      if (oldKeys[i] === newKeys[j]) pair(olds[i++], news[j++], twins);
      else if (common[i + 1][j] >= common[i][j + 1]) i++;
      else j++;
    }
    return twins;
  };

  // Nodes that stay are never moved, so they keep their focus, selection, scroll position and typed text.
  const patch = (old, twins) => {
    const fresh = twins.get(old);
    if (!(old instanceof Element)) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    for (const child of [...old.childNodes]) if (!twins.has(child)) child.remove();
    let next = old.firstChild;
    for (const child of [...fresh.childNodes]) {
      if (twins.get(next) === child) {
        patch(next, twins);
        next = next.nextSibling;
      } else {
        old.insertBefore(child, next);
      }
    }
  };

  // What is in use

  let pointer = null;
  let usedAt = Date.now();

  // The distance is absolute, since the computer's clock may be set back.
  const since = (time) => Math.abs(Date.now() - time);
  const box = (element) => element.getBoundingClientRect();
  const isInView = (element) => box(element).bottom > box(line).bottom && box(element).top < window.innerHeight;

  const selectedTexts = () => {
    const selection = window.getSelection();
    if (selection.isCollapsed) return [];
    return [...textsIn(live)].filter((text) => selection.getRangeAt(0).intersectsNode(text));
  };

  // Once the user has left the page alone, a pointer or a focus that rests on mere content holds nothing up.
  const elementsInUse = () => {
    const pointed = pointer && document.elementFromPoint(pointer.x, pointer.y);
    return [pointed?.closest(BLOCKS), pointed?.closest("th, td"), document.activeElement]
      .filter((element) => element !== live && live.contains(element))
      .filter((element) => since(usedAt) < IDLE_MS || element.matches(`${BUTTONS}, input, select, textarea`));
  };

  // A figure that gains a digit keeps one of its edges. A table's cell must keep both.
  const staysPut = (element, twin, scroll) => {
    const [from, to] = [box(element), box(twin)];
    const [top, left, right] = [to.top - scroll - from.top, to.left - from.left, to.right - from.right].map((by) => Math.abs(by) < 1);
    return top && (element.matches("th, td") ? left && right : left || right);
  };

  const buttonAtPointer = (root, scroll) => pointer && [...root.querySelectorAll(BUTTONS)].find((button) => {
    const { left, right, top, bottom } = box(button);
    return left <= pointer.x && pointer.x <= right && top <= pointer.y + scroll && pointer.y + scroll <= bottom;
  });

  // How far to scroll so that what is being read stays in place, or null if something in use would move or change.
  const scrollFor = (fresh, twins) => {
    const texts = selectedTexts();
    const used = [...elementsInUse(), ...texts.map((text) => text.parentElement)];
    if (used.some((element) => !twins.has(element)) || texts.some((text) => twins.get(text)?.data !== text.data)) return null;

    const seen = used.filter(isInView);
    const isRead = (element) => twins.has(element) && isInView(element) && !element.matches(".delayq-notice");
    const anchor = seen[0] ?? [...live.querySelectorAll("tr, li, dd, p, h2, pre, figure, nav")].find(isRead);
    // At the top of the page, scrolling would push a new warning out of sight.
    const scroll = anchor && window.scrollY ? Math.max(box(twins.get(anchor)).top - box(anchor).top, -window.scrollY) : 0;

    const arriving = buttonAtPointer(fresh, scroll);
    if (arriving && arriving !== twins.get(buttonAtPointer(live, 0))) return null;
    return seen.every((element) => staysPut(element, twins.get(element), scroll)) ? scroll : null;
  };

  // Returns whether the page now shows the fresh copy.
  const tryToShow = (fresh) => {
    const twins = pair(live, fresh);
    const draft = Object.assign(document.createElement("div"), { className: "delayq-draft" });
    draft.append(fresh);
    live.before(draft);
    for (const details of live.querySelectorAll("details")) twins.get(details)?.toggleAttribute("open", details.open);
    for (const input of live.querySelectorAll("input")) twins.get(input)?.toggleAttribute("hidden", input.hidden);
    for (const pane of live.querySelectorAll(".delayq-scroll")) twins.get(pane)?.scrollTo(pane.scrollLeft, 0);
    const scroll = scrollFor(fresh, twins) ?? (since(usedAt) < UNATTENDED_MS ? null : 0);
    draft.remove();
    if (scroll === null) return false;

    const target = window.scrollY + scroll;
    // A page that got shorter below the reader would pull the view up.
    const height = target ? Math.min(box(live).height, window.innerHeight - box(live).top) + scroll : 0;
    patch(live, twins);
    window.dispatchEvent(new Event("delayq-refreshed"));
    live.style.minHeight = `${height}px`;
    if (window.scrollY !== target) window.scrollTo(window.scrollX, target);
    return true;
  };

  // Fetching, and the status line

  let request = null;
  let askedAt = Date.now();
  let endedAt = askedAt;
  let knownAt = askedAt;
  let failure = null;
  let held = null;

  const interval = () => Number(live.dataset.seconds) * 1000;

  const currentState = () => {
    if (!interval()) return "still";
    if (failure) return failure;
    if (since(knownAt) > interval() + LATE_MS) return "late";
    return held ? "held" : "live";
  };

  const write = (element, text) => {
    if (element.textContent !== text) element.textContent = text;
  };

  const headlineOf = (warning) => (warning.querySelector("strong") ?? warning).textContent;

  // Among warnings of equal urgency, one that the page does not show yet comes first.
  const worstWarning = (root) => {
    const urgent = root.querySelectorAll(".delayq-urgent");
    const warnings = [...(urgent.length ? urgent : root.querySelectorAll(".delayq-notice:not(.delayq-fine, .delayq-unknown)"))];
    return warnings.find((warning) => !live.textContent.includes(headlineOf(warning))) ?? warnings[0];
  };

  const report = () => {
    const state = currentState();
    line.classList.toggle("delayq-stale", state !== "live" && state !== "still");
    for (const message of line.querySelectorAll("[data-for]")) message.hidden = message.dataset.for !== state;
    write(line.querySelector("time"), live.dataset.asOf);

    const warning = worstWarning(held ?? live);
    const isUnseen = warning && (state === "held" || (state === "live" && !isInView(warning)));
    write(line.querySelector("strong"), isUnseen ? headlineOf(warning) : "");
    line.classList.toggle("delayq-urgent", Boolean(isUnseen) && warning.matches(".delayq-urgent"));
  };

  const failureOf = ({ status, responseURL }) => {
    if (!status) return "unreachable";
    const isRedirected = new URL(responseURL).pathname !== window.location.pathname;
    return isRedirected || status === 401 ? "logged-out" : "error";
  };

  const ask = () => {
    // It parses the answer itself, which a policy of trusted types forbids a script to do.
    request = new XMLHttpRequest();
    request.open("GET", window.location.href);
    request.setRequestHeader("X-DelayQ-Refresh", "1");
    request.responseType = "document";
    request.addEventListener("loadend", () => {
      const fresh = request.response?.getElementById("delayq-live");
      failure = fresh ? null : failureOf(request);
      if (fresh) [held, knownAt] = [fresh, askedAt];
      [request, endedAt] = [null, Date.now()];
      tick();
    });
    askedAt = Date.now();
    request.send();
  };

  // It goes by the clock, because timers stand still in a frozen tab and on a sleeping laptop.
  const tick = () => {
    if (held && tryToShow(held)) held = null;
    if (request && since(askedAt) > TIMEOUT_MS) request.abort();
    if (!request && !document.hidden && interval() && since(endedAt) >= interval()) ask();
    report();
  };

  if (line && interval()) {
    const on = (types, listener) => types.forEach((type) => window.addEventListener(type, listener, { passive: true }));
    on(["pointerover", "pointermove"], (event) => (pointer = { x: event.clientX, y: event.clientY }));
    on(["pointerout"], (event) => (pointer = event.relatedTarget && pointer));
    on(["pointermove", "pointerdown", "keydown", "wheel"], () => (usedAt = Date.now()));
    on(["visibilitychange", "pageshow"], tick);
    on(["scroll"], report);
    line.classList.add("delayq-following");
    window.setInterval(tick, 1000);
    report();
  }
}
