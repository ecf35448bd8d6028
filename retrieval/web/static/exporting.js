// Taking a list away as a file.

import { download, get } from "./api.js";
import { hasFilters } from "./asking.js";
import { el, number } from "./dom.js";
import { ask } from "./notices.js";

const FORMATS = {
  csv: "Table (CSV)",
  coco: "COCO (JSON)",
  yolo: "YOLO, with the photographs (ZIP)",
  paths: "Paths, one on each line",
};
const LISTS = {
  confirmed: ["Relevant", "The images that you labelled relevant."],
  likely: ["Down to the best estimate", "About 90% of the relevant images lie in these."],
  shortlist: ["Down to the safe cut-off", "At least 90% of them do, with 90% confidence."],
  predicted: ["Predicted", "Unlabelled images that look relevant to the model."],
  rejected: ["Not relevant", "The images that you labelled not relevant."],
};
const UNCHECKED = { shortlist: ["Relevant and predicted", "Your answers, then the rest down to the model’s cut-off."] };

function formatField() {
  const options = Object.entries(FORMATS).map(([value, words]) => el("option", { value }, words));
  return el("label", {}, "Format", el("select", { name: "format" }, options));
}

/** `request(count)` gives the path and the query for the first `count` of a list. */
export function exportList(request, count, most, grouped) {
  const input = el("input", { name: "count", type: "number", min: 1, max: most, value: count, required: true });
  const size = el("label", {}, grouped ? "How many of each class" : "How many, from the top", input);
  ask("Export this list", [size, formatField()], "Download", (form) => {
    const [path, query] = request(Number(form.get("count")));
    return download(path, { ...query, format: form.get("format") });
  });
}

/** The counts are fetched now, and the server refuses a file that would no longer agree with them. */
export async function exportLesson(session) {
  await session.read();
  const asked = { name: session.name, ...session.filters };
  const { estimate, revision, ...counts } = await get("/lesson/estimate", { ...asked, exact: true });
  counts.likely = estimate?.likely_cutoff;
  counts.shortlist = estimate?.cutoff ?? counts.confirmed + counts.predicted;
  const choice = ([value, [title, about]]) =>
    counts[value] != null &&
    el(
      "label.export",
      {},
      el("input", { type: "radio", name: "kind", value, checked: value === "confirmed" }),
      el("strong", {}, title),
      el("span.count", {}, number(counts[value])),
      el("small", {}, about),
    );
  const choices = Object.entries({ ...LISTS, ...(estimate ? {} : UNCHECKED) }).map(choice);
  const share = estimate ? " The 90% is of the whole collection, and may differ among them." : "";
  const note = hasFilters(session.filters) && el("p", {}, `Only the images that pass the filters are listed.${share}`);
  ask("Export", [note, ...choices, formatField()], "Download", (form) =>
    download("/lesson/export", { ...asked, revision, ...Object.fromEntries(form) }),
  );
}
