"use strict";
const LIGHT = {{ light }}, VEIL = {{ veil }};
const BOX_PIXELS = 255;
const byId = (id) => document.getElementById(id);
const cards = [...byId("gallery").children];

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

// The gallery

function sortCards() {
  const [kind, model] = byId("order").value.split(" ");
  const rank = (card) => {
    const scores = card.dataset.scores.split(" ").map(Number);
    return { best: -scores[model], worst: scores[model], gap: Math.min(...scores) - Math.max(...scores) }[kind] ?? 0;
  };
  const ranks = new Map(cards.map((card) => [card, rank(card)]));
  byId("gallery").append(...[...cards].sort((a, b) => ranks.get(a) - ranks.get(b)));
}

// Only letters of scripts that part their words with spaces make a match too short to be a word.
const LETTER = "[\\p{Script=Latin}\\p{Script=Greek}\\p{Script=Cyrillic}\\p{N}]";
const wholeWord = (word) => new RegExp(`(?<!${LETTER})${word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")}(?!${LETTER})`, "iu");

function searchCards() {
  const patterns = byId("search").value.split(/\s+/).filter(Boolean).map(wholeWord);
  for (const card of cards) {
    const text = [...card.querySelectorAll(byId("scope").value)].map((part) => part.textContent).join(" ");
    card.hidden = !patterns.every((pattern) => pattern.test(text));
  }
  const shown = cards.filter((card) => !card.hidden).length;
  byId("count").value = `${shown.toLocaleString("en")} of ${cards.length.toLocaleString("en")} photos`;
}

byId("order").addEventListener("change", sortCards);
byId("search").addEventListener("input", searchCards);
byId("scope").addEventListener("change", searchCards);
searchCards();

// Attention: one canvas, a pixel for each cell, which the browser stretches over the photo.

const shade = document.createElement("canvas");
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

function boxHeat(boxes, weights) {
  const heat = new Uint8Array(BOX_PIXELS * BOX_PIXELS);
  for (const i of [...weights.keys()].sort((a, b) => weights[a] - weights[b])) {
    const [left, top, right, bottom] = boxes.subarray(4 * i, 4 * i + 4);
    for (let y = top; y < bottom; y++) heat.fill(weights[i], y * BOX_PIXELS + left, y * BOX_PIXELS + right);
  }
  return heat;
}

function light(word) {
  document.querySelector(".lit")?.classList.remove("lit");
  shade.remove();
  if (!word?.dataset?.weights) return false;
  const { grid, boxes } = word.parentElement.dataset, weights = bytes(word.dataset.weights);
  [shade.height, shade.width] = grid ? grid.split(" ").map(Number) : [BOX_PIXELS, BOX_PIXELS];
  const pixels = new ImageData(shade.width, shade.height);
  (grid ? weights : boxHeat(bytes(boxes), weights)).forEach((heat, i) => {
    pixels.data.set([...LIGHT.map((part) => (part * heat) / 255), 255 * VEIL], 4 * i);
  });
  shade.getContext("2d").putImageData(pixels, 0, 0);
  word.closest("article").querySelector(".photo").append(shade);
  word.classList.add("lit");
  return true;
}

document.addEventListener("mouseover", (event) => light(event.target) || light(document.activeElement));
document.addEventListener("focusin", (event) => light(event.target));
document.addEventListener("focusout", () => light(null));
