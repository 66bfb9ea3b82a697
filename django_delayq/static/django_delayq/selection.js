"use strict";
{
  // The box that ticks every row is hidden until here, since it does nothing without a script.
  const all = document.getElementById("delayq-tick-all");
  if (all) {
    const ticks = [...all.form.querySelectorAll("input[name=selected]")];
    const update = () => {
      const count = ticks.filter((tick) => tick.checked).length;
      all.checked = count === ticks.length;
      all.indeterminate = count > 0 && count < ticks.length;
      for (const button of all.form.querySelectorAll(".delayq-for-ticked")) {
        button.disabled = count === 0;
      }
    };
    all.hidden = false;
    all.form.addEventListener("change", (event) => {
      if (event.target === all) {
        for (const tick of ticks) tick.checked = all.checked;
      }
      update();
    });
    // Going back to the page restores its ticks without an event.
    window.addEventListener("pageshow", update);
    update();
  }
}
