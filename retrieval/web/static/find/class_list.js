// The list of classes, taught and trained, to browse by.

import { el, number } from "../lib/dom.js";

const MANY_CLASSES = 24;

/** `link(names)` is the address of those classes under the other filters. Counts hold only of the whole. */
export function classList(collection, chosen, link, isWhole) {
  const isChosen = (name) =>
    name ? chosen?.some((other) => other.toLowerCase() === name.toLowerCase()) : chosen?.length === 0;
  const item = (entry) =>
    el(
      entry.count === 0 ? "a.none" : "a",
      { href: link(entry.class), "aria-current": isChosen(entry.class) && "page", "data-key": `class ${entry.class}` },
      el("span.name", {}, entry.name ?? entry.class),
      isWhole && entry.count != null && el("span.count", {}, number(entry.count)),
    );
  const sorted = collection.classes.toSorted((a, b) => !a.count - !b.count || a.class.localeCompare(b.class));
  const [taught, trained] = [collection.taught.map(item), sorted.map(item)];
  function oninput({ target }) {
    const typed = target.value.trim().toLowerCase();
    for (const node of [...taught, ...trained])
      node.hidden = !node.firstChild.textContent.toLowerCase().includes(typed);
  }
  const filter = el("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class", oninput });
  return el(
    "nav.classes",
    { "aria-label": "Classes" },
    taught.length + trained.length > MANY_CLASSES && filter,
    item({ name: "All images", class: null, count: collection.count }),
    taught.length > 0 && [el("h2", {}, "Taught"), ...taught],
    trained.length > 0 && [el("h2", {}, "Classes"), ...trained],
  );
}
