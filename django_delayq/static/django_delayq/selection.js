"use strict";
{
  // The box that ticks every row is hidden until here, since it does nothing without a script.
  const update = (event) => {
    const all = document.getElementById("delayq-tick-all");
    if (!all) return;
    const ticks = [...all.form.querySelectorAll("input[name=selected]")];
    if (event?.target === all) {
      for (const tick of ticks) tick.checked = all.checked;
    }
    const count = ticks.filter((tick) => tick.checked).length;
    all.hidden = false;
    all.checked = count === ticks.length;
    all.indeterminate = count > 0 && count < ticks.length;
    for (const button of all.form.querySelectorAll(".delayq-for-ticked")) {
      button.disabled = count === 0;
    }
  };
  // Going back to the page restores its ticks without a change, and a refresh may replace rows.
  for (const type of ["change", "pageshow", "delayq-refreshed"]) window.addEventListener(type, update);
  update();
}
