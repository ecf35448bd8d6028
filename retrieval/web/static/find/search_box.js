// The one box for words, a picture and filters. What is asked lives in the address alone.

import { address } from "../lib/api.js";
import { el, icon, iconButton } from "../lib/dom.js";
import { added, filterButton, filterChips, filtersIn, nameList } from "../lib/filters.js";
import { go } from "../lib/router.js";

const TYPED = { with: "class", without: "without", in: "folder", after: "after", before: "before" };
const TOKEN = /(?<!\S)(with|without|in|after|before):(?:"([^"]+)"|(\S+))/g;
const NO_PICTURE = { id: null, upload: null, box: null, by: null, object: null };

/** `image` is the query picture, if there is one. Words then rank along with it. */
export function searchBox(collection, asked, image) {
  const link = (changes) => address("/search", { ...asked, ...changes });
  const words = image ? "Add words, such as at night" : "Words, such as a red car";
  const input = el("input", {
    type: "search",
    value: asked.text,
    list: !collection.words && "box-names",
    autocomplete: "off",
    placeholder: collection.words ? words : "Type a class or a taught search",
    "aria-label": "Search",
    "data-key": "text",
  });
  function onsubmit(event) {
    event.preventDefault();
    let next = asked;
    const take = (_, word, quoted, bare) => ((next = added(next, TYPED[word], quoted ?? bare)), "");
    const text = input.value.replace(TOKEN, take).trim();
    const isFilter = text && !collection.words;
    go(link(isFilter ? { ...added(next, "class", text), text: null } : { ...next, text: text || null }));
  }
  const picture =
    image &&
    el(
      "a.chip",
      { href: link(NO_PICTURE), title: "Take the picture away" },
      el("img", { src: image.thumbnail ?? image.picture, alt: "The query" }),
      icon("no"),
    );
  const choose = iconButton("picture", "Search by picture", () => document.getElementById("file").click());
  return el(
    "form.asking",
    { role: "search", onsubmit },
    el("div.terms", {}, picture, filterChips(asked, link)),
    input,
    nameList(collection, "box-names"),
    collection.model && choose,
    filterButton(collection, filtersIn(new URLSearchParams(location.search)), link),
    el("button.primary", { "aria-label": "Find" }, icon("search")),
  );
}
