"use strict";

/**
 * Shows a task's details, and marks it wherever it appears.
 * @param {string} fragment such as `#task-3`
 * @returns {void}
 */
function choose(fragment) {
  if (!/^#task-\d+$/.test(fragment)) return;
  const id = fragment.slice(1);
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`#${id}, main [href="#${id}"], [data-ends~="${id}"]`)) {
    element.classList.add("chosen");
    element.closest("details")?.setAttribute("open", "");
  }
}

document.body.classList.add("scripted");
document.addEventListener("click", (/** @type {MouseEvent} */ event) => {
  const fragment = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  if (!fragment) return;
  // Following the link would scroll the page.
  event.preventDefault();
  choose(fragment);
  history.replaceState(null, "", fragment);
});
document.getElementById("actual-size")?.addEventListener("change", () => {
  document.getElementById("graph")?.classList.toggle("actual-size");
});
window.addEventListener("hashchange", () => choose(location.hash));
choose(location.hash || document.querySelector(".troubles a")?.getAttribute("href") || "");
