// Searching by any words: the box to type them in, and their results.

import { address, get } from "./api.js";
import { el, fill, icon, percent } from "./dom.js";
import { askForLesson } from "./lessons.js";
import { busyState, emptyState, errorState } from "./notices.js";
import { go, render } from "./router.js";
import { WORDS_HUE, hitTile, moveByArrows, pager } from "./tiles.js";

const PAGE = 60;
const MOST = 2000;

export function wordsField(text) {
  const input = el("input", {
    type: "search",
    value: text,
    placeholder: "Describe what to find, such as a red car",
    "aria-label": "Search by words",
    "data-key": "text",
  });
  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) go(address("/search", { text: input.value.trim() }));
  }
  return el("form.words", { role: "search", onsubmit }, input, el("button.primary", {}, icon("search"), "Search"));
}

export function wordsView({ query, signal }) {
  const text = query.get("text");
  const asked = { text, class: query.getAll("class"), without: query.getAll("without") };
  const grid = el("div.rows", { onkeydown: moveByArrows });
  const [about, results] = [el("p"), el("div", {}, busyState("Searching…"))];
  let finished = false;
  async function extend() {
    if (finished) return false;
    const k = Math.min(MOST, grid.children.length + PAGE);
    const { hits, matches_well } = await get("/search", { ...asked, k });
    const shown = new Set([...grid.children].map((tile) => Number(tile.dataset.id)));
    const tile = (hit) => hitTile(hit, { score: percent(hit.score), hue: WORDS_HUE });
    grid.append(...hits.filter((hit) => !shown.has(hit.id)).map(tile));
    if (hits.length) fill(about, matches_well ? "Likeliest first." : "Nothing matches well. These come closest.");
    finished = hits.length < k || k === MOST;
    return !finished;
  }
  const { end, more } = pager(extend, signal);
  async function shown() {
    try {
      await extend();
      fill(results, grid.children.length ? [grid, end] : emptyState("search", "No image matches", "Try other words."));
    } catch (error) {
      fill(results, errorState(error, render));
    }
  }
  const teach = el("button", { onclick: () => askForLesson({ text }) }, icon("teach"), "Teach a search from these words");
  const heading = el("header.heading", {}, el("h1", {}, text), about, teach);
  return { title: text, content: el("div.page", {}, wordsField(text), heading, results), more, shown };
}
