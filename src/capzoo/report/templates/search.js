// Search: every word and quoted phrase must be in one caption, one reference or the photo's name.

const SCOPES = { all: ".caption, .references li, .name", captions: ".caption", references: ".references li" };
// Only letters of scripts that part their words with spaces make a match too short to be a word.
const LETTER = "[\\p{Script=Latin}\\p{Script=Greek}\\p{Script=Cyrillic}\\p{N}]";

function patternsOf(query) {
  const terms = query.split(/["“”„]/).flatMap((part, i) => (i % 2 ? [part.trim()] : part.split(/\s+/)));
  return terms.filter(Boolean).map((term) => {
    const literal = term.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/\s+/g, "\\s+");
    return new RegExp(`(?<!${LETTER})${literal}(?!${LETTER})`, "giu");
  });
}

// A phrase may run over several words' elements, so each piece of text gets marks of its own.
function highlight(element, patterns) {
  const found = new Uint8Array(element.textContent.length), pieces = [];
  for (const pattern of patterns) {
    for (const match of element.textContent.matchAll(pattern)) found.fill(1, match.index, match.index + match[0].length);
  }
  for (const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT); walker.nextNode(); ) {
    pieces.push(walker.currentNode);
  }
  let start = 0;
  for (const piece of pieces) {
    const flags = found.subarray(start, (start += piece.length)).join("");
    if (!flags.includes("1")) continue;
    piece.replaceWith(...[...flags.matchAll(/0+|1+/g)].map((run) => {
      const text = piece.data.slice(run.index, run.index + run[0].length);
      return run[0][0] === "1" ? Object.assign(document.createElement("mark"), { textContent: text }) : text;
    }));
  }
}

function searchCards() {
  for (const mark of gallery.querySelectorAll("mark")) {
    const parent = mark.parentNode;
    mark.replaceWith(mark.textContent);
    parent.normalize();
  }
  const patterns = patternsOf(byId("search").value.normalize());
  const fits = (text) => patterns.every((pattern) => text.textContent.search(pattern) >= 0);
  for (const card of cards) {
    const fitting = patterns.length ? [...card.querySelectorAll(SCOPES[byId("scope").value])].filter(fits) : [];
    card.hidden = patterns.length > 0 && !fitting.length;
    for (const text of fitting) highlight(text, patterns);
  }
  const shown = cards.filter((card) => !card.hidden).length;
  byId("count").value = `${shown.toLocaleString("en")} of ${cards.length.toLocaleString("en")} photos`;
}
