// Text search in the page, by the rules of index.py: whole words, in any case, and phrases in quotes.

const UNSPACED = /[\u3040-\u30ff\u3400-\u9fff]/g;
const WORD = /[\u3040-\u30ff\u3400-\u9fff]|(?:(?![\u3040-\u30ff\u3400-\u9fff])[\p{L}\p{N}])+/gu;

const wordsOf = (text) =>
  text
    .toLowerCase()
    .replace(UNSPACED, " $& ")
    .match(/[\p{L}\p{N}]+/gu) ?? [];

function termsOf(query) {
  const terms = [...query.matchAll(/"([^"]*)"|([^\s"]+)/g)].map((term) => wordsOf(term[1] ?? term[2]));
  return terms.filter((words) => words.length);
}

/** Return a test of whether a text holds every term of the query. */
export function matcher(query) {
  const terms = termsOf(query).map((words) => ` ${words.join(" ")} `);
  if (query.trim() && !terms.length) throw new Error("A search needs a letter or a digit. Punctuation is not indexed.");
  return (text) => {
    const spaced = ` ${wordsOf(text).join(" ")} `;
    return terms.every((term) => spaced.includes(term));
  };
}

/** Return where the query's terms are in a text, as [start, end], in order and apart. */
export function hits(text, query) {
  const terms = termsOf(query);
  const words = terms.length ? [...text.matchAll(WORD)] : [];
  const found = [];
  for (let at = 0; at < words.length; at++) {
    const term = terms.find((one) => one.every((word, next) => words[at + next]?.[0].toLowerCase() === word));
    if (term) {
      const last = words[at + term.length - 1];
      found.push([words[at].index, last.index + last[0].length]);
      at += term.length - 1;
    }
  }
  return found;
}
