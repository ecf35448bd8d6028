// The taught searches, and starting or deleting one.

import { address, get, post, remove } from "../lib/api.js";
import { el, icon, iconButton, number } from "../lib/dom.js";
import { ask, emptyState } from "../lib/notices.js";
import { go, render } from "../lib/router.js";
import { frame } from "../lib/tiles.js";

/** `relevant` are ids to start from; `like` is an upload whose look-alikes are asked about first; `text` is words. */
export function askForNewSearch({ relevant = [], like, text } = {}, filters = {}) {
  const input = el("input", {
    name: "name",
    value: text,
    required: true,
    autofocus: true,
    autocomplete: "off",
    placeholder: "Such as: boats at sunset",
  });
  const question = text ? `A name for the search that starts from “${text}”` : "What are you looking for?";
  ask("Teach a new search", el("label", {}, question, input), "Start", async (form) => {
    const { name } = await post("/lessons", {}, { name: form.get("name"), relevant, text, like });
    go(address("/teach", { name, ...filters }));
  });
}

function askToDelete(name) {
  const warning = el("p", {}, `“${name}” and all its labels will be gone for good. The photographs stay.`);
  ask("Delete this search?", warning, "Delete", () => remove("/lesson", { name }).then(() => void render()));
}

function card({ name, error, confirmed, rejected, examples = [] }) {
  const counts = error ?? `${number(confirmed)} relevant · ${number(rejected)} not relevant`;
  return el(
    "li.card",
    {},
    el(
      "a",
      { href: address("/teach", { name }) },
      el(
        "span.examples",
        {},
        examples.length ? examples.map((image) => frame(image)) : icon(error ? "warning" : "teach"),
      ),
      el("strong", {}, name),
      el("span.counts", {}, counts),
    ),
    iconButton("bin", `Delete ${name}`, () => askToDelete(name)),
  );
}

export async function searchListView() {
  const { lessons } = await get("/lessons");
  const begin = el("button.primary", { onclick: () => askForNewSearch() }, icon("teach"), "New search");
  const about = "Answer yes or no to a few pictures, and the search becomes a class of your own.";
  const content = lessons.length
    ? [
        el("header.heading", {}, el("h1", {}, "Taught searches"), el("p", {}, about), begin),
        el("ul.cards", {}, lessons.map(card)),
      ]
    : el(
        "div.invitation",
        {},
        emptyState(
          "teach",
          "Teach a search",
          `${about} It is quickest to search by words or a picture first, and choose Teach there.`,
          begin,
        ),
      );
  return { title: "Teach", content: el("div.page", {}, content) };
}
