// Taking a list away as a file.

import { download } from "./api.js";
import { el } from "./dom.js";
import { downloadNote } from "./locating.js";
import { ask } from "./notices.js";

const FORMATS = {
  csv: "Table (CSV)",
  "coco-zip": "COCO, with the photographs (ZIP)",
  coco: "COCO, the labels alone (JSON)",
  yolo: "YOLO, with the photographs (ZIP)",
  paths: "Paths, one on each line",
};

export function formatField() {
  const options = Object.entries(FORMATS).map(([value, words]) => el("option", { value }, words));
  const field = el("label", {}, "Format", el("select", { name: "format" }, options));
  return [field, downloadNote("COCO and YOLO have a box for every object. For a word, that")];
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
