// A grid of pictures that take answers.

import { address } from "../lib/api.js";
import { el, icon, once, percent } from "../lib/dom.js";
import { MATCH_HUE, frame, placeBox } from "../lib/tiles.js";
import { openViewer } from "../lib/viewer.js";

const IN_SIGHT = 24; // tiles whose pictures are fetched without waiting for the layout
const WORDS = { confirmed: "relevant", rejected: "not relevant", skipped: "skipped", none: "no answer" };

export class AnswerGrid {
  #tiles = new Map();
  hits = [];

  /** `answer(grid, hit, mark)` and `acceptUpTo(hit)` are called on clicks. Questions have no `acceptUpTo`. */
  constructor(selector, taught, answer, acceptUpTo) {
    Object.assign(this, { node: el(selector), taught, answer, acceptUpTo });
  }

  get tiles() {
    return [...this.#tiles.values()];
  }

  get unanswered() {
    return this.hits.filter((hit) => this.taught.markOf(hit.id) === "none");
  }

  hitAt(node) {
    return this.hits.find((hit) => this.#tiles.get(hit.id).contains(node));
  }

  focus(hit, preventScroll = false) {
    this.#tiles.get(hit?.id)?.focus({ preventScroll });
  }

  enter(preventScroll = false) {
    this.focus(this.unanswered[0] ?? this.hits[0], preventScroll);
  }

  /** Tiles that stay are reused, so that their pictures do not flicker. */
  show(hits) {
    const focused = this.hitAt(document.activeElement);
    const known = new Map(this.hits.map((hit) => [hit.id, hit])); // A tile's buttons hold on to its hit.
    this.hits = hits = hits.map((hit) => Object.assign(known.get(hit.id) ?? {}, hit));
    this.#tiles = new Map(hits.map((hit, place) => [hit.id, this.#tiles.get(hit.id) ?? this.#tile(hit, place)]));
    for (const hit of hits) {
      const score = this.#tiles.get(hit.id).querySelector(".score");
      // Only a box of the thing taught is shown, and it moves as the search learns.
      const box = this.#tiles.get(hit.id).querySelector(".box");
      if (box) box.hidden = !hit.box || hit.class !== this.taught.name;
      if (box && !box.hidden) placeBox(box, hit.box, hit.size);
      if (score) score.textContent = hit.score == null ? "" : percent(hit.score);
    }
    arrange(this.node, this.tiles);
    this.paint();
    this.focus(focused, true);
  }

  paint() {
    const entry = this.unanswered[0] ?? this.hits[0]; // where Tab enters the grid
    for (const hit of this.hits) {
      const [tile, mark] = [this.#tiles.get(hit.id), this.taught.markOf(hit.id)];
      tile.tabIndex = hit === entry ? 0 : -1;
      if (tile.dataset.mark === mark) continue;
      tile.dataset.mark = mark;
      tile.ariaLabel = `${hit.name}: ${WORDS[mark]}`;
      for (const button of tile.querySelectorAll("[value]")) button.ariaPressed = button.value === mark;
    }
  }

  #tile(hit, place) {
    const isQuestion = !this.acceptUpTo;
    const button = (picture, title, onclick, value) =>
      el("button", { tabindex: -1, title, "aria-label": title, value, onclick: once(onclick) }, icon(picture));
    const choice = (picture, title, mark) =>
      button(picture, title, () => this.answer(this, hit, this.taught.markOf(hit.id) === mark ? "none" : mark), mark);
    const loading = { size: "small", eager: place < IN_SIGHT, priority: isQuestion ? "high" : "low" };
    const picture = frame(hit, loading, el("span.box", { "--hue": MATCH_HUE }));
    picture.onclick = () => enlarge(hit);
    return el(
      "div.tile",
      { role: "group", title: hit.name, "data-id": hit.id },
      picture,
      !isQuestion && el("span.score"),
      el(
        "div.choices",
        {},
        choice("yes", "Relevant (Y)", "confirmed"),
        choice("no", "Not relevant (N)", "rejected"),
        isQuestion
          ? choice("skip", "Skip (S)", "skipped")
          : button("many", "Accept all up to here (Shift+Y)", () => this.acceptUpTo(hit)),
      ),
    );
  }
}

/** Like replaceChildren, but what is in order already stays put and need not be laid out again. */
function arrange(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export function enlarge(hit) {
  const asked = { class: `taught:${hit.class}` };
  openViewer({ similar: ({ id }) => address("/search", { id }), asked }).show(hit);
}
