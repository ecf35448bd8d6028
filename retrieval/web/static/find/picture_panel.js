// The panel of a search by a picture: its objects, and the part of it that is searched by.

import { el, fill, icon, iconButton, percent } from "../lib/dom.js";
import { go } from "../lib/router.js";
import { hueAt, objectBox } from "../lib/tiles.js";
import { queryPicture } from "./box_drawing.js";

/** `link(changes)` is the address of this search with those values changed. */
export function queryPanel(collection, image, asked, link) {
  let objects = [];
  const byBox = (box) => go(link({ box, object: null }));
  const byObject = (name) => link({ object: name === asked.object ? null : name, by: null });
  function onpoint([x, y]) {
    const area = ({ box: [x0, y0, x1, y1] }) => (x1 - x0) * (y1 - y0);
    const under = objects.filter(({ box: [x0, y0, x1, y1] }) => x0 <= x && x <= x1 && y0 <= y && y <= y1);
    if (under.length) go(byObject(under.toSorted((a, b) => area(a) - area(b))[0].class));
  }
  const boxable = collection.model && image.size;
  const corners = asked.box
    ?.trim()
    .split(/[\s,]+/)
    .map(Number);
  const picture = queryPicture(image, corners, boxable && ((box) => byBox(box.join())), onpoint);
  const found = el("div.found");

  function showObjects(given) {
    objects = given;
    const boxes = objects.map((object, place) => objectBox(object, image.size, hueAt(place)));
    const chip = (object, place) => {
      const [light, dim] = [true, false].map((on) => () => boxes[place].classList.toggle("lit", on));
      const chosen = object.class === asked.object;
      return el(
        "a.chip",
        {
          href: byObject(object.class),
          title: chosen ? "Search by the whole picture" : "Search by this object",
          "aria-current": chosen && "true",
          "data-key": `object ${object.class}`,
          onpointerenter: light,
          onpointerleave: dim,
        },
        el("span.dot", { "--hue": hueAt(place) }),
        object.class,
        el("span.count", {}, percent(object.probability)),
      );
    };
    fill(picture.objects, boxes);
    const title = el("h2", {}, asked.box ? "In the box" : "In this picture");
    fill(found, objects.length > 0 && [title, el("div.chips", {}, objects.map(chip))]);
  }

  const input = el("input", {
    value: asked.box,
    placeholder: "x0,y0,x1,y1",
    "aria-label": "Box in pixels",
    "data-key": "box",
  });
  const onsubmit = (event) => (event.preventDefault(), byBox(input.value.trim() || null));
  const arm = ({ currentTarget }) => (currentTarget.ariaPressed = picture.arm());
  const part = [
    el("h2", {}, "Search by a part", el("span.pointing", {}, ": drag on the picture")),
    el(
      "form.field",
      { onsubmit },
      el("button.touching", { type: "button", onclick: arm, "aria-pressed": "false" }, icon("crop"), "Draw a box"),
      input,
      asked.box && iconButton("no", "Search by the whole picture", () => byBox(null)),
    ),
  ];
  const node = el("aside.query", {}, picture.node, found, boxable && el("div", {}, part));
  return { node, showObjects: (given) => boxable && showObjects(given) };
}
