// Comforts only: every page can be read without this.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function find(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  for (const row of all(`#${input.dataset.scope} [data-findable]`)) {
    const text = row.textContent.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

function reveal(id) {
  const target = document.getElementById(id);
  if (!target) return;
  target.hidden = false;
  if (target.matches("details")) target.open = true;
}

function showControls() {
  for (const control of all("input[type=search], .command button")) control.hidden = false;
}

function scrollToTrouble() {
  const troubles = ["failed", "undecided", "interrupted", "running", "waiting"];
  for (const selector of [(it) => `.box.${it}`, (it) => `[data-status=${it}]`]) {
    const found = troubles.map((it) => document.querySelector(selector(it))).find(Boolean);
    const panel = found?.closest(".panel");
    if (!panel) continue;
    const [inner, outer] = [found.getBoundingClientRect(), panel.getBoundingClientRect()];
    if (inner.right > outer.right) panel.scrollLeft += inner.left - outer.left - outer.width / 2;
    if (inner.bottom > outer.bottom) panel.scrollTop += inner.top - outer.top - outer.height / 2;
  }
}

// Swap in a newer page, and leave the reader where they were.
function replaceWith(page) {
  const opened = all("details[open]").map((details) => details.id);
  const typed = all("input").map((input) => [input.id, input.value]);
  const panels = () => all("section").map((it) => [it.id, it.querySelector(".panel")]);
  const scrolled = new Map(panels().map(([id, it]) => [id, [it?.scrollLeft, it?.scrollTop]]));
  const focused = document.activeElement.id;

  document.title = page.title;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  showControls();
  opened.forEach(reveal);
  for (const [id, value] of typed) {
    const input = document.getElementById(id);
    if (input && value) find(Object.assign(input, { value }));
  }
  for (const [id, panel] of panels()) panel?.scrollTo(...(scrolled.get(id) ?? [0, 0]));
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function follow() {
  const isBusy = () => document.hidden || String(getSelection()) || document.querySelector(":active");
  const began = performance.now();
  if (!isBusy()) {
    const headers = { "If-None-Match": `"${document.querySelector("main").dataset.tag}"` };
    let answered = false;
    try {
      const response = await fetch(location.href, { headers });
      const text = await response.text();
      answered = response.ok || response.status === 304;
      if (response.ok && !isBusy()) replaceWith(new DOMParser().parseFromString(text, "text/html"));
    } catch {
      // The notice below says so, and the next turn tries again.
    }
    document.querySelector(".offline").hidden = answered;
  }
  // A large run is asked for less often, so that watching it does not slow it down.
  setTimeout(follow, Math.max(1000, 4 * (performance.now() - began)));
}

addEventListener("input", ({ target }) => find(target));
addEventListener("click", async ({ target }) => {
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.getAttribute("href").slice(1));
  if (target.matches(".command button")) {
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
  }
});

showControls();
scrollToTrouble();
reveal(location.hash.slice(1));
const isServed = "tag" in document.querySelector("main").dataset && location.protocol !== "file:";
if (isServed) setTimeout(follow, 1000);
