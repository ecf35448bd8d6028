// A list of results that grows as it is scrolled, and the viewer that moves along it.

import { el } from "../lib/dom.js";
import { complain } from "../lib/notices.js";
import { closeOverlay, setOverlay } from "../lib/router.js";
import { hitTile, moveByArrows, pager } from "../lib/tiles.js";
import { openViewer } from "../lib/viewer.js";

const PAGE = 60;
const GROUP_PAGE = 18; // so that the next class of the query is in sight

export class Listing {
  node = el("div.listing", { onkeydown: moveByArrows });
  length = 0; // the hits asked for so far; where they are grouped, of each class
  finished = false;
  #groups = new Map();
  #viewer = null;
  #viewed = null;

  /** `fetch(start, end)` gives {hits, grouped, headings, matches}. The query's own picture is `omit`. */
  constructor({ fetch, most, omit, score, similar, signal }) {
    Object.assign(this, { fetch, most, omit, score, similar });
    this.pager = pager(() => !this.#isSplit && this.extend(), signal);
    const onclick = () => this.extend().catch((error) => complain(error.message));
    this.more = el("button.more", { onclick, hidden: true, "data-key": "more" }, "Show more");
  }

  get hits() {
    return [...this.#groups.values()].flatMap((group) => group.hits);
  }

  /** How many hits are shown; where they are grouped, in the longest group. */
  get longest() {
    return Math.max(...[...this.#groups.values()].map((group) => group.hits.length));
  }

  get #isSplit() {
    return this.#groups.size > 1;
  }

  /** Says whether there may be more. What is shown stays if it fails. */
  async extend(length = this.length + (this.#isSplit ? GROUP_PAGE : PAGE)) {
    if (this.finished) return false;
    const [first, start] = [!this.length, this.answer?.grouped ? 0 : this.length];
    const answer = await this.fetch(start, (length = Math.min(length, this.most)));
    const lists = Map.groupBy(answer.hits, (hit) => (answer.grouped ? hit.class : ""));
    if (first && lists.size > 1 && length === PAGE) length = GROUP_PAGE;
    this.finished = length === this.most || [...lists.values()].every((hits) => start + hits.length < length);
    Object.assign(this, { answer, length });
    for (const [label, hits] of lists) this.#add(label, hits.slice(0, length));
    if (first) this.node.append(this.more, this.pager.end);
    this.more.hidden = this.finished || !this.#isSplit;
    return !this.finished;
  }

  #add(label, hits) {
    if (!this.#groups.has(label)) {
      const [grid, heading] = [el("div.rows"), this.answer.headings?.[label] ?? label];
      this.#groups.set(label, { grid, hits: [] });
      this.node.append(el("section.group", {}, heading && el("h2", {}, heading), grid));
    }
    const group = this.#groups.get(label);
    const shown = new Set([this.omit, ...group.hits.map((hit) => hit.id)]);
    for (const hit of hits.filter((other) => !shown.has(other.id))) {
      hit.key = label ? `${hit.id} ${label}` : `${hit.id}`;
      if (!this.score) hit.box = null;
      const tile = hitTile(hit, this.score?.(hit.score, this.answer));
      if (group.hits.length > 0 && group.hits.length === this.answer.matches)
        group.grid.append(el("p.cutoff", {}, "The matches end here. These come closest."));
      group.hits.push(hit);
      group.grid.append(tile);
    }
  }

  /** Shows the viewer at the hit that the address names, or closes it and gives that hit the focus. */
  view(key) {
    const { hits } = this;
    const place = hits.findIndex((hit) => hit.key === key);
    if (place < 0) {
      const [viewer, viewed] = [this.#viewer, this.#viewed];
      this.#viewer = this.#viewed = null;
      viewer?.node.close();
      if (viewed) this.node.querySelector(`[data-key="${CSS.escape(viewed)}"]`).focus();
      return;
    }
    const onclose = () => this.#viewer && this.node.isConnected && closeOverlay();
    this.#viewer ??= openViewer({ step: (by) => this.#step(by), similar: this.similar, onclose });
    this.#viewed = key;
    this.#viewer.show(hits[place], place);
  }

  async #step(by) {
    const place = this.hits.findIndex((hit) => hit.key === this.#viewed) + by;
    if (place === this.hits.length) await this.pager.more();
    if (this.#viewer && this.hits[place]) setOverlay(this.hits[place].key);
  }
}
