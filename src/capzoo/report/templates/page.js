"use strict";
const byId = (id) => document.getElementById(id);
const gallery = byId("gallery"), bar = byId("controls");
const cards = [...gallery.children];

{% include "search.js" %}

{% include "attention.js" %}

// The score table

for (const button of byId("scores").querySelectorAll("button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement, body = byId("scores").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign < 0 ? "descending" : "ascending";
    const value = (row) => Number(row.cells[heading.cellIndex].dataset.value);
    body.append(...[...body.rows].sort((a, b) => sign * (value(a) - value(b))));
  });
}

function showDifferences() {
  document.querySelectorAll(".differences").forEach((table, i) => (table.hidden = i !== byId("baseline").selectedIndex));
}

// The gallery's order

function sortCards() {
  const [kind, model] = byId("order").value.split(" "), ranks = new Map();
  byId("pair").hidden = kind !== "gap";
  for (const card of cards) {
    const scores = card.dataset.scores.split(" ").map(Number);
    const gap = scores[byId("first").value] - scores[byId("second").value], label = card.querySelector(".gap");
    ranks.set(card, { best: -scores[model], worst: scores[model], gap: -Math.abs(gap) }[kind] ?? 0);
    label.hidden = kind !== "gap";
    if (kind !== "gap") continue;
    const ahead = byId(gap > 0 ? "first" : "second").selectedOptions[0].text, points = Math.round(100 * Math.abs(gap));
    label.textContent = points ? `${ahead} is ahead by ${points}` : "The two score the same";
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

function belowBar(element) {
  return element.getBoundingClientRect().top - bar.getBoundingClientRect().bottom;
}

new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);

function stepCards(step) {
  const shown = [...gallery.children].filter((card) => !card.hidden), focused = document.activeElement.closest("article");
  const inView = (card) => belowBar(card) > -card.offsetHeight && card.getBoundingClientRect().top < innerHeight;
  const next = focused && inView(focused) ? shown[shown.indexOf(focused) + step] : shown.find(inView) ?? shown[0];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const keys = event.target === byId("search")
    ? { Enter: () => stepCards(0) }
    : { j: () => stepCards(1), k: () => stepCards(-1), "/": focusSearch };
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

function focusSearch() {
  byId("search").focus({ preventScroll: bar.getBoundingClientRect().bottom < innerHeight });
  byId("search").select();
}
