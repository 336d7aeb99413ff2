// Attention: one canvas, a pixel for each cell, which the browser stretches over the photo.

const LIGHT = {{ light }}, VEIL = {{ veil }};
const BOX_PIXELS = 255, GAP = 8;
const shade = document.createElement("canvas");
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const wordAt = (target) => target?.closest?.("[data-weights]");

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
  shade.closest(".side")?.querySelector(".weighed")?.replaceChildren();
  shade.closest(".side")?.removeAttribute("style");
  shade.remove();
  if (!word) return;
  const { grid, boxes } = word.parentElement.dataset, weights = bytes(word.dataset.weights);
  [shade.height, shade.width] = grid ? grid.split(" ").map(Number) : [BOX_PIXELS, BOX_PIXELS];
  const pixels = new ImageData(shade.width, shade.height);
  (grid ? weights : boxHeat(bytes(boxes), weights)).forEach((heat, i) => {
    pixels.data.set([...LIGHT.map((part) => (part * heat) / 255), 255 * VEIL], 4 * i);
  });
  shade.getContext("2d").putImageData(pixels, 0, 0);
  const card = word.closest("article");
  card.querySelector(".photo").append(shade);
  if (word.dataset.attributes) card.querySelector(".weighed").textContent = `Attributes: ${word.dataset.attributes}`;
  word.classList.add("lit");
  keepPhotoInView();
}

// The photo moves, and not the page, since a scroll would take the word from under the pointer.
function keepPhotoInView() {
  const side = shade.closest(".side");
  if (!side) return;
  side.style.translate = "";
  const down = GAP - belowBar(side), up = innerHeight - GAP - side.getBoundingClientRect().bottom;
  if (inView(document.querySelector(".lit"))) side.style.translate = `0 ${Math.max(down, Math.min(0, up))}px`;
}

// `mousemove` and not `mouseover`: a scroll moves other words under a pointer that is at rest.
document.addEventListener("mousemove", (event) => {
  const word = wordAt(event.target) ?? wordAt(document.activeElement);
  if (!word?.classList.contains("lit")) light(word);
});
document.addEventListener("focusin", (event) => light(wordAt(event.target)));
document.addEventListener("focusout", () => light(null));
document.addEventListener("scroll", keepPhotoInView);
