// Filters by classes, folders and dates: in the address, as chips, and in their dialog.

import { get } from "./api.js";
import { el, icon, number } from "./dom.js";
import { ask, complain } from "./notices.js";
import { go } from "./router.js";

const FILTERS = { class: "With", without: "Without", folder: "In", after: "From", before: "Before" };

/** The filters in a query string, each as a list. */
export const filtersIn = (query) => Object.fromEntries(Object.keys(FILTERS).map((key) => [key, query.getAll(key)]));
export const hasFilters = (filters) => Object.keys(FILTERS).some((key) => filters[key].length);

export function added(filters, key, value) {
  const others = key === "after" || key === "before" ? [] : filters[key].filter((other) => other !== value);
  return { ...filters, [key]: [...others, value] };
}

/** `link(changes)` is the address with those values changed. */
export function filterChips(filters, link) {
  const chip = (key, value) =>
    el(
      "a.chip",
      {
        href: link({ [key]: filters[key].filter((other) => other !== value) }),
        title: `${value}: take this filter away`,
      },
      el("span.count", {}, FILTERS[key]),
      el("span.name", {}, key === "folder" ? value.split(/[/\\]/).findLast(Boolean) || value : plainName(value)),
      icon("no"),
    );
  return Object.keys(FILTERS).flatMap((key) => filters[key].map((value) => chip(key, value)));
}

export const plainName = (name) => name.replace(/^taught:/, "");

export function nameList(collection, id) {
  const names = [...collection.taught, ...collection.classes].map((entry) => entry.class);
  return el(
    "datalist",
    { id },
    names.map((value) => el("option", { value })),
  );
}

export function filterButton(collection, filters, link) {
  async function onclick() {
    const { folders, dated, span } = await get("/filters");
    const field = (name, words, attributes) => el("label", {}, words, el("input", { name, ...attributes }));
    const placeholder = collection.words ? "Any word" : "A class";
    const named = { list: "filter-names", autocomplete: "off", placeholder };
    const day = (key) => ({ type: "date", value: filters[key][0] && `${filters[key][0]}-01-01`.slice(0, 10) });
    const options = folders.map((value) => el("option", { value }, value));
    const [first, last] = (span ?? []).map((date) => el("time", {}, date));
    const fields = [
      el("div.pair", {}, field("class", "With", named), field("without", "Without", named)),
      nameList(collection, named.list),
      el("label", {}, "In the folder", el("select", { name: "folder" }, el("option", { value: "" }, "Any"), options)),
      dated > 0 &&
        el("div.pair", {}, field("after", "Taken from", day("after")), field("before", "Taken before", day("before"))),
      dated
        ? el("p", {}, `${number(dated)} of the images have a date, from `, first, " to ", last, ".")
        : el("p", {}, "No image says when it was taken, so there is no filter by date."),
    ];
    ask("Filters", fields, "Apply", async (form) => {
      const given = [...form].filter(([, value]) => value.trim());
      const next = given.reduce(
        (all, [key, value]) => added(all, key, value.trim()),
        dated ? { ...filters, after: [], before: [] } : filters,
      );
      await get("/images", { ...next, count: 0 }); // A wrong name is explained here, and nothing is lost.
      go(link(next));
    });
  }
  const open = () => onclick().catch((error) => complain(error.message));
  return el(
    "button",
    { type: "button", onclick: open, "aria-label": "Filters", "data-key": "filters" },
    icon("filter"),
    el("span.wide", {}, "Filters"),
  );
}
