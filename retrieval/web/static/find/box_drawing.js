// The query picture, on which a box can be drawn with a mouse, pen or finger.

import { el } from "../lib/dom.js";
import { frame, placeBox } from "../lib/tiles.js";

const LEAST_DRAG = 8; // screen pixels; anything less is a click

/** `onbox` gets x0, y0, x1, y1 in pixels of the full image. Without it nothing can be drawn. `onpoint` gets a click. */
export function queryPicture(image, box, onbox, onpoint) {
  const selection = el("span.selection", { hidden: true });
  const objects = el("span.objects");
  const node = frame(image, { size: "large" }, selection, objects);
  const surface = node.firstChild;
  function select(corners) {
    selection.hidden = !corners;
    if (corners) placeBox(selection, corners, image.size);
  }
  if (!onbox) return { node, objects };

  let start = null;
  let wasDragged = false;
  function point({ clientX, clientY }) {
    const { left, top, width, height } = surface.getBoundingClientRect();
    const shares = [(clientX - left) / width, (clientY - top) / height];
    return shares.map((share, axis) => Math.round(Math.min(1, Math.max(0, share)) * image.size[axis]));
  }
  function dragged(event) {
    const [[ax, ay], [bx, by]] = [point(start), point(event)];
    const far =
      Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY)) >= LEAST_DRAG;
    return far && ax !== bx && ay !== by
      ? [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)]
      : null;
  }
  surface.classList.add("drawable");
  surface.onpointerdown = (event) => {
    // A finger scrolls the page, unless drawing was asked for.
    if (event.button !== 0 || (event.pointerType === "touch" && !surface.matches(".armed"))) return;
    start = event;
    surface.setPointerCapture(event.pointerId);
  };
  surface.onpointermove = (event) => start && select(dragged(event) ?? box);
  surface.onpointerup = (event) => {
    const drawn = start && dragged(event);
    [start, wasDragged] = [
      null,
      start && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) >= LEAST_DRAG,
    ];
    if (drawn) onbox(drawn);
  };
  surface.onclick = (event) => wasDragged || onpoint(point(event));
  surface.onpointercancel = () => ((start = null), select(box));
  select(box);
  return { node, objects, arm: () => surface.classList.toggle("armed") };
}
