// Browsing: every image, or those of one class, surest first.

import { address, get } from "./api.js";
import { counted, el, number, percent } from "./dom.js";
import { emptyState } from "./notices.js";
import { hitTile, hueOf, moveByArrows, pager } from "./tiles.js";
import { wordsField } from "./words.js";

const PAGE = 60;
const MANY_CLASSES = 24;

export async function browseView({ query, collection, signal }) {
  const label = query.get("class");
  const grid = el("div.rows", { onkeydown: moveByArrows });
  let finished = false;
  async function extend() {
    if (finished) return false;
    const { hits } = await get("/images", { class: label, start: grid.children.length, count: PAGE });
    const marks = (hit) => (label ? { score: percent(hit.score), hue: hueOf(collection, hit.class) } : {});
    grid.append(...hits.map((hit) => hitTile(hit, marks(hit))));
    finished = hits.length < PAGE;
    return !finished;
  }
  await extend();
  const { end, more } = pager(extend, signal);
  const count = label ? collection.classes.find((entry) => entry.class === label)?.count : collection.count;
  const about = `${counted(count ?? grid.children.length, "image")}${label ? ", surest first" : ""}`;
  const empty = collection.count
    ? emptyState("search", "No images of this class", "The model found none. You can teach a search of your own.")
    : emptyState("picture", "This collection is empty", "Add photographs with retrieval index, then reload the page.");
  const results = el(
    "section",
    {},
    collection.words && wordsField(),
    el(
      "header.heading",
      {},
      el("h1", {}, label ?? "All images"),
      el("p", {}, about, count && ". Click one to search by it."),
    ),
    grid.children.length ? [grid, end] : empty,
  );
  const classes = collection.classes.length > 0 && classList(collection, label);
  return {
    title: label ?? "All images",
    content: el(classes ? "div.page.browse" : "div.page", {}, classes, results),
    more,
    shown: () =>
      classes && classes.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" }),
  };
}

function classList(collection, chosen) {
  const link = (name, count) =>
    el(
      count ? "a" : "a.none",
      { href: address("/", { class: name }), "aria-current": name === chosen && "page", "data-key": `class ${name}` },
      el("span.dot", { "--hue": name && hueOf(collection, name), "data-plain": !name }),
      el("span.name", {}, name ?? "All images"),
      el("span.count", {}, number(count)),
    );
  const sorted = collection.classes.toSorted((a, b) => !a.count - !b.count || a.class.localeCompare(b.class));
  const links = sorted.map((entry) => link(entry.class, entry.count));
  function oninput({ target }) {
    sorted.forEach(
      (entry, i) => (links[i].hidden = !entry.class.toLowerCase().includes(target.value.trim().toLowerCase())),
    );
  }
  const filter = el("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class", oninput });
  return el(
    "nav.classes",
    { "aria-label": "Classes" },
    links.length > MANY_CLASSES && filter,
    link(null, collection.count),
    links,
  );
}
