"use strict";
{
  // Replaces the live part of a page with a fresh one, for as long as that part asks for it.
  const live = () => document.getElementById("delayq-live");
  const CONTROLS = "a, button, summary";

  const isInUse = () => {
    const selection = window.getSelection();
    const isSelected = !selection.isCollapsed && live().contains(selection.anchorNode);
    return isSelected || live().matches(":active");
  };

  const carryOver = (selector, property, from) => {
    const values = [...from.querySelectorAll(selector)].map((element) => element[property]);
    return (to) => to.querySelectorAll(selector).forEach((element, at) => {
      if (at < values.length) element[property] = values[at];
    });
  };

  // A button that has moved or changed must not inherit the focus, and with it the next key press.
  const identity = (control) => `${control.getAttribute("formaction")} ${control.href} ${control.textContent}`;

  const replace = (fresh) => {
    const old = live();
    const focused = old.contains(document.activeElement) && identity(document.activeElement);
    const restorers = [
      carryOver("details", "open", old),
      carryOver(".delayq-scroll, pre", "scrollLeft", old),
      carryOver("pre", "scrollTop", old),
    ];
    old.replaceWith(fresh);
    for (const restore of restorers) restore(fresh);
    const twins = [...fresh.querySelectorAll(CONTROLS)].filter((control) => identity(control) === focused);
    if (twins.length === 1) twins[0].focus({ preventScroll: true });
  };

  const refresh = () => {
    if (document.hidden) {
      document.addEventListener("visibilitychange", refresh, { once: true });
      return;
    }
    // It parses the answer itself, which a policy of trusted types forbids a script to do.
    const request = new XMLHttpRequest();
    request.open("GET", window.location.href);
    request.setRequestHeader("X-DelayQ-Refresh", "1");
    request.responseType = "document";
    request.timeout = 20000;
    request.addEventListener("loadend", () => {
      const fresh = request.response?.getElementById("delayq-live");
      document.getElementById("delayq-stale").hidden = Boolean(fresh);
      if (fresh && !isInUse()) replace(fresh);
      schedule();
    });
    request.send();
  };

  const schedule = () => {
    const seconds = Number(live()?.dataset.seconds);
    if (seconds) window.setTimeout(refresh, seconds * 1000);
  };

  schedule();
}
