"use strict";
const byId = (id) => document.getElementById(id);
const gallery = byId("gallery"), bar = byId("controls");
const cards = [...gallery.querySelectorAll("article")];
const shownCards = () => [...gallery.querySelectorAll("article:not([hidden])")];
const belowBar = (element) => element.getBoundingClientRect().top - bar.getBoundingClientRect().bottom;
const inView = (element) => belowBar(element) > 1 - element.offsetHeight && element.getBoundingClientRect().top < innerHeight;

{% include "search.js" %}

{% include "attention.js" %}

// The tables

for (const button of byId("scores").querySelectorAll("button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement, body = byId("scores").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign < 0 ? "descending" : "ascending";
    const value = (row) => Number(row.cells[heading.cellIndex].dataset.value);
    body.append(...[...body.rows].sort((a, b) => sign * (value(a) - value(b))));
    fitTables();
  });
}

function showDifferences() {
  document.querySelectorAll(".differences").forEach((table, i) => (table.hidden = i !== byId("baseline").selectedIndex));
  fitTables();
}

// How wide a table is depends on its metrics and its names, so no fixed width of the window can decide this.
function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
  }
}
addEventListener("resize", fitTables);

// The gallery's order, by the scores as they are printed

function sortCards() {
  const [kind, model] = byId("order").value.split(" "), ranks = new Map();
  byId("pair").hidden = kind !== "gap";
  for (const card of cards) {
    const scores = [...card.querySelectorAll(".model b")].map((score) => Number(score.textContent));
    const gap = scores[byId("first").value] - scores[byId("second").value], label = card.querySelector(".gap");
    ranks.set(card, { best: -scores[model], worst: scores[model], gap: -Math.abs(gap) }[kind] ?? 0);
    label.hidden = kind !== "gap";
    if (kind !== "gap") continue;
    const ahead = byId(gap > 0 ? "first" : "second").selectedOptions[0].text;
    label.textContent = gap ? `${ahead} is ahead by ${Math.abs(gap)}` : "The two score the same";
  }
  gallery.append(...[...cards].sort((a, b) => ranks.get(a) - ranks.get(b)));
}

// The controls. The address keeps their values, so Back, a reload and a shared link all show the same photos.

const ACTIONS = {
  search: searchCards, scope: searchCards, order: sortCards, first: sortCards, second: sortCards, baseline: showDifferences,
};
const controls = Object.keys(ACTIONS).map(byId).filter(Boolean);
const defaults = new Map(controls.map((control) => [control, control.value]));

function restore() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const control of controls) {
    control.value = saved.get(control.id) ?? defaults.get(control);
    if (control.selectedIndex === -1) control.value = defaults.get(control);
  }
  for (const action of new Set(Object.values(ACTIONS))) action();
}

for (const control of controls) {
  control.addEventListener("input", () => {
    ACTIONS[control.id]();
    if (bar.contains(control)) scrollBy(0, Math.min(0, belowBar(gallery)));
    const changed = controls.filter((each) => each.value !== defaults.get(each));
    history.replaceState(null, "", `#${new URLSearchParams(changed.map((each) => [each.id, each.value]))}`);
  });
}
addEventListener("hashchange", restore);
restore();

// The pinned bar, and the keys

new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);

function stepCards(step) {
  const shown = shownCards(), focused = document.activeElement.closest("article");
  const next = focused && inView(focused) ? shown[shown.indexOf(focused) + step] : shown.find(inView) ?? shown[0];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView();
}

// The browser would go from the bar to the gallery's first word, however far above it is.
function tabIntoView() {
  const seen = shownCards().filter(inView), clear = seen.filter((card) => belowBar(card) > -1);
  const words = clear.flatMap((card) => [...card.querySelectorAll("[data-weights]")]);
  (words.find(inView) ?? seen.at(-1))?.focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const keys = event.target === byId("search")
    ? { Enter: () => stepCards(0) }
    : { j: () => stepCards(1), k: () => stepCards(-1), "/": focusSearch };
  const lastControl = byId(byId("pair").hidden ? "order" : "second");
  if (event.target === lastControl && !event.shiftKey && belowBar(gallery) < -1) keys.Tab = tabIntoView;
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

function focusSearch() {
  byId("search").focus({ preventScroll: bar.getBoundingClientRect().bottom < innerHeight });
  byId("search").select();
}

// Back and a reload return to a photo. The browser's count of pixels would miss it: unseen cards have no height yet.

history.scrollRestoration = "manual";
addEventListener("pagehide", () => {
  const card = shownCards().find(inView) ?? gallery;
  sessionStorage[location.href] = JSON.stringify([cards.indexOf(card), card.getBoundingClientRect().top]);
});
addEventListener("load", async () => {
  const place = sessionStorage[location.href];
  if (!place || performance.getEntriesByType("navigation")[0].type === "navigate") return;
  const [number, top] = JSON.parse(place);
  for (let frame = 0; frame < 5; frame++) {  // the cards above it get their heights once they are near
    scrollBy(0, (cards[number] ?? gallery).getBoundingClientRect().top - top);
    await new Promise(requestAnimationFrame);
  }
});
