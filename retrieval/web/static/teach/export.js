// Taking one of a taught search's lists away as a file.

import { download, get } from "../lib/api.js";
import { el, number } from "../lib/dom.js";
import { formatField } from "../lib/export.js";
import { hasFilters } from "../lib/filters.js";
import { ask } from "../lib/notices.js";

const LISTS = {
  confirmed: ["Relevant", "The images that you labelled relevant."],
  likely: ["Down to the best estimate", "About 90% of the relevant images lie in these."],
  shortlist: ["Down to the safe cut-off", "At least 90% of them do, with 90% confidence."],
  predicted: ["Predicted", "Unlabelled images that look relevant to the model."],
  rejected: ["Not relevant", "The images that you labelled not relevant."],
};
const UNCHECKED = { shortlist: ["Relevant and predicted", "Your answers, then the rest down to the model’s cut-off."] };

/** The counts are fetched now, and the server refuses a file that would no longer agree with them. */
export async function exportTaught(taught) {
  await taught.read();
  const asked = { name: taught.name, ...taught.filters };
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
  const note = hasFilters(taught.filters) && el("p", {}, `Only the images that pass the filters are listed.${share}`);
  ask("Export", [note, ...choices, formatField()], "Download", (form) =>
    download("/lesson/export", { ...asked, revision, ...Object.fromEntries(form) }),
  );
}
