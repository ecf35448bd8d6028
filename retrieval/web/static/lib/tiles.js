// Pictures with their boxes, the grids that hold them, and moving through a grid.

import { el, icon, percent } from "./dom.js";
import { complain } from "./notices.js";
import { withOverlay } from "./router.js";

const ratioOf = (image) => (image.size ? image.size[0] / image.size[1] : 4 / 3);

export function placeBox(node, [x0, y0, x1, y1], [width, height]) {
  node.style.inset = [y0 / height, 1 - x1 / width, 1 - y1 / height, x0 / width]
    .map((share) => `${100 * Math.max(0, share)}%`)
    .join(" ");
  return node;
}

export const MATCH_HUE = 95; // of the box that matched in a result

/** The colours of a picture's objects lie a golden angle apart, so that no two are alike. */
export const hueAt = (place) => (MATCH_HUE + 137.5 * place) % 360;

export const hitBox = (hit) =>
  hit.box && hit.size && placeBox(el("span.box", { "--hue": MATCH_HUE }), hit.box, hit.size);

export const objectBox = (found, size, hue) =>
  placeBox(
    el("span.box", { "--hue": hue }, el("span", {}, `${found.class} ${percent(found.probability)}`)),
    found.box,
    size,
  );

/** For a "small" tile, a "medium" one, or a "large" view. */
export function sourceOf(image, size) {
  if (size === "large") return image.picture;
  return size === "small" && devicePixelRatio < 1.5 ? image.thumbnail : `${image.thumbnail}&scale=2`;
}

/** The picture at its own shape, centred in a frame. Boxes among `overlays` line up with it. */
export function frame(image, { size = "medium", eager = size === "large", priority } = {}, ...overlays) {
  const onerror = () => node.replaceChildren(el("span.missing", {}, icon("picture"), "No picture"));
  const picture = el("img", {
    loading: eager ? "eager" : "lazy",
    fetchpriority: priority,
    src: sourceOf(image, size),
    alt: "",
    draggable: "false",
    onerror,
  });
  const node = el("span.frame", { "--ratio": ratioOf(image) }, el("span.picture", {}, picture, overlays));
  return node;
}

/** A result that opens the viewer when clicked. */
export function hitTile(hit, score) {
  return el(
    "a.tile",
    {
      href: withOverlay(hit.key),
      title: hit.name,
      "data-id": hit.id,
      "data-key": hit.key,
      "--frame": Math.min(2, Math.max(0.66, ratioOf(hit))),
    },
    frame(hit, {}, hitBox(hit)),
    el("span.caption", {}, el("span.name", {}, hit.name.split("/").at(-1)), score && el("span.score", {}, score)),
  );
}

/** `extend` adds a page and says whether there may be another. It runs as `end` scrolls into sight. */
export function pager(extend, signal, margin = "600px") {
  let loading = null;
  const end = el("div.end");
  const watcher = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && more(), { rootMargin: margin });
  const watch = () => (watcher.disconnect(), signal.aborted || watcher.observe(end));
  const more = () =>
    (loading ??= Promise.resolve(extend())
      .then((unfinished) => (unfinished && watch(), unfinished))
      .catch((error) => void complain(error.message))
      .finally(() => (loading = null)));
  signal.addEventListener("abort", watch);
  watch();
  return { end, more, watch };
}

/** The tile that an arrow key leads to, by where the tiles lie on the screen. */
export function neighbour(tile, key, tiles) {
  const place = tiles.indexOf(tile);
  if (key === "ArrowLeft" || key === "ArrowRight") return tiles[place + (key === "ArrowLeft" ? -1 : 1)];
  const from = tile.getBoundingClientRect();
  const ahead = key === "ArrowUp" ? tiles.slice(0, place).reverse() : tiles.slice(place + 1);
  let row,
    best,
    least = Infinity;
  for (const other of ahead) {
    const to = other.getBoundingClientRect();
    if (Math.abs(to.top - from.top) < 2) continue;
    if (Math.abs(to.top - (row ??= to.top)) >= 2) break;
    const distance = Math.abs(to.left + to.right - from.left - from.right);
    if (distance < least) [best, least] = [other, distance];
  }
  return best;
}

export function moveByArrows(event) {
  if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey || !event.target.matches(".tile")) return;
  event.preventDefault();
  neighbour(event.target, event.key, [...event.currentTarget.querySelectorAll(".tile")])?.focus();
}
