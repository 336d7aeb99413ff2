// Search: every word and quoted phrase must be in one caption or one reference, or be a part of the photo's name.

const SCOPES = { all: ".caption, .references li, .name", captions: ".caption", references: ".references li" };
// Only letters of scripts that part their words with spaces make a match too short to be a word.
const LETTER = "[\\p{Script=Latin}\\p{Script=Greek}\\p{Script=Cyrillic}\\p{N}]";
const BETWEEN_WORDS = "[\\s\\p{P}]+";
const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

function termsOf(query) {
  return query.split(/["“”„]/).flatMap((part, i) => (i % 2 ? [part.trim()] : part.split(/\s+/))).filter(Boolean);
}

// Punctuation only parts words, since tokenised captions have "man 's" and "do n't", and no commas.
function wholeWords(term) {
  const words = term.split(new RegExp(BETWEEN_WORDS, "u")).filter(Boolean);
  if (!words.length) return anywhere(term);
  const phrase = words.map(literal).join(BETWEEN_WORDS).replaceAll(`n${BETWEEN_WORDS}t`, "\\s?$&");
  return new RegExp(`(?<!${LETTER})${phrase}(?!${LETTER})`, "giu");
}

function anywhere(term) {
  return new RegExp(literal(term), "giu");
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
  const terms = termsOf(byId("search").value.normalize());
  const ofWords = terms.map(wholeWords), ofNames = terms.map(anywhere);
  const patternsFor = (text) => (text.matches(".name") ? ofNames : ofWords);
  const fits = (text) => patternsFor(text).every((pattern) => text.textContent.search(pattern) >= 0);
  for (const card of cards) {
    const fitting = terms.length ? [...card.querySelectorAll(SCOPES[byId("scope").value])].filter(fits) : [];
    card.hidden = terms.length > 0 && !fitting.length;
    for (const text of fitting) highlight(text, patternsFor(text));
  }
  const shown = shownCards().length;
  byId("none").hidden = shown > 0 || !terms.length;
  byId("count").value = `${shown.toLocaleString("en")} of ${cards.length.toLocaleString("en")} photos`;
}
