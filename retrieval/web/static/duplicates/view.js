// Groups of copies, side by side, with the one to keep first.

import { address, download, get } from "../lib/api.js";
import { counted, el, fill, icon, number } from "../lib/dom.js";
import { busyState, complain, emptyState, errorState } from "../lib/notices.js";
import { closeOverlay, go, render, setOverlay } from "../lib/router.js";
import { hitTile, moveByArrows, pager } from "../lib/tiles.js";
import { openViewer } from "../lib/viewer.js";

const PAGE = 30; // groups

function tileOf(image) {
  const tile = hitTile(image, image.size?.join(" × "));
  tile.append(el("span.verdict", {}, image.caption));
  tile.classList.toggle("kept", image.role === "keep");
  return tile;
}

function choices(asked, folders, verified) {
  const change = (values) => go(address("/duplicates", { ...asked, ...values }));
  const select = (name, label, none) =>
    el(
      "select",
      { "aria-label": label, "data-key": name, onchange: ({ target }) => change({ [name]: target.value || null }) },
      el("option", { value: "" }, none),
      [...new Set([...folders, asked[name]])]
        .filter(Boolean)
        .map((value) => el("option", { value, selected: value === asked[name] }, `${label} ${value}`)),
    );
  const onchange = ({ target }) => change({ shots: target.checked || null });
  const shots = el("input", { type: "checkbox", checked: Boolean(asked.shots), "data-key": "shots", onchange });
  return el(
    "div.field.choices",
    {},
    select("folder", "In", "In every folder"),
    select("against", "Against", "Against each other"),
    verified && el("label.field", {}, shots, "Shots of one scene"),
  );
}

export async function duplicatesView({ query, collection, signal, length }) {
  const asked = Object.fromEntries(["folder", "against", "shots"].map((name) => [name, query.get(name)]));
  const { folders } = await get("/filters");
  const [summary, actions] = [el("p"), el("div.field")];
  const waiting = busyState("Comparing the pictures. The first time takes longest, and you can leave meanwhile.");
  const list = el("div.copies", { onkeydown: moveByArrows }, waiting);
  const images = [];
  let [shown, total, viewer, viewed] = [0, 0, null, null];

  async function extend(count = PAGE) {
    let answer;
    do answer = await get("/duplicates", { ...asked, start: shown, count });
    while (answer.running && !signal.aborted);
    if (signal.aborted) return;
    waiting.remove();
    for (const group of answer.groups) {
      for (const image of group.images) images.push(Object.assign(image, { key: `${image.id} ${shown}` }));
      const cut = group.count > group.images.length ? ` (the first ${group.images.length})` : "";
      list.append(el("section.group", {}, el("h2", {}, group.heading + cut), el("div.rows", {}, group.images.map(tileOf))));
      shown += 1;
    }
    total = answer.total;
    return answer;
  }
  const pages = pager(async () => shown > 0 && shown < total && Boolean(await extend()), signal);

  function describe({ spare, skipped }) {
    const save = (format, words) => {
      const onclick = () => download("/duplicates/export", { ...asked, format }).catch((error) => complain(error.message));
      return el("button", { onclick }, icon("download"), words);
    };
    const spares = collection.model ? `${counted(spare, "spare file")}. Nothing is deleted here.` : "none verified by pixels.";
    const left = skipped > 0 && ` Left out until the next index: ${number(skipped)}.`;
    fill(summary, total > 0 && `${counted(total, "group")}, ${spares}`, left);
    fill(actions, total > 0 && save("csv", "Table"), spare > 0 && save("paths", "Spare paths"));
    if (!total) fill(list, emptyState("copy", "No copies", "Every picture here is the only one of its kind."));
  }

  function overlay(key) {
    const place = images.findIndex((image) => image.key === key);
    if (place < 0) {
      const [open, last] = [viewer, viewed];
      viewer = viewed = null;
      open?.node.close();
      if (last) list.querySelector(`[data-key="${last.key}"]`).focus();
      return;
    }
    viewer ??= openViewer({
      step: (by) => images[images.indexOf(viewed) + by] && setOverlay(images[images.indexOf(viewed) + by].key),
      similar: (image) => address("/search", { id: image.id }),
      onclose: () => viewer && list.isConnected && closeOverlay(),
    });
    viewer.show((viewed = images[place]));
  }

  const heading = el("header.heading", {}, el("h1", {}, "Duplicates"), summary, actions);
  return {
    title: "Duplicates",
    content: el("div.page", {}, heading, choices(asked, folders, collection.model), list, pages.end),
    shown: () =>
      extend(Math.max(PAGE, length ?? 0)).then(
        (answer) => answer && (describe(answer), pages.watch()),
        (error) => fill(list, errorState(error, render)),
      ),
    more: pages.more,
    length: () => shown,
    overlay,
  };
}
