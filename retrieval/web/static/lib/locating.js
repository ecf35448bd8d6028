// Asking for a tight box around every object, which takes the server about a second an image.

import { get } from "./api.js";
import { el, fill, icon, percent } from "./dom.js";
import { hueAt, placeBox } from "./tiles.js";

/** A paragraph that stays empty unless the detector has yet to be downloaded. */
export function downloadNote(when) {
  const note = el("p.download-note");
  get("/detector").then(
    ({ download }) => download && fill(note, `${when} downloads a detector of ${download}, once.`),
    () => {},
  );
  return note;
}

function boxes(objects, size) {
  const classes = [...new Set(objects.map((found) => found.class))];
  return objects.map((found) => {
    const label = el("span", {}, `${found.class} ${percent(found.score)}`);
    return placeBox(el("span.box.tight", { "--hue": hueAt(classes.indexOf(found.class)) }, label), found.box, size);
  });
}

/** `asked` has the `class` and `text` to look for, and `draw` is given the boxes. */
export function locateButton(hit, asked, draw) {
  const said = el("span.count.located", { role: "status" }, hit.box && "Rough box");
  const button = el("button.locate", { onclick: locate }, icon("search"), "Locate objects");
  async function locate() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    fill(said, "Looking…");
    try {
      const { objects } = await get(`/images/${hit.id}/objects`, asked);
      if (button.isConnected) draw(boxes(objects, hit.size));
      fill(said, objects.length === 1 ? "1 object" : `${objects.length || "No"} objects`);
    } catch (error) {
      fill(said, error.message);
    } finally {
      button.ariaBusy = null;
    }
  }
  return hit.size && [said, button];
}
