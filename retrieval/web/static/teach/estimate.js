// What a taught search has found: its estimated count, and its cut-offs.

import { get } from "../lib/api.js";
import { counted, el, fill, number } from "../lib/dom.js";
import { hasFilters } from "../lib/filters.js";
import { ask, complain } from "../lib/notices.js";

const AUDITS = { 48: "48 pictures: a rough figure", 96: "96 pictures", 200: "200 pictures: a narrower range" };

export class Tally {
  node = el("div.tally");
  #counts = null;
  #asked = 0;
  #timer;

  constructor(taught, onchange) {
    Object.assign(this, { taught, onchange });
  }

  /** Figures from before the latest answer are never passed off as current. */
  get isCurrent() {
    return !this.taught.saving && this.#counts?.revision === this.taught.revision;
  }

  /** Each is {rank, text}: the first `rank` of the best results lie above it. */
  get cutoffs() {
    if (!this.isCurrent) return [];
    const { confirmed, predicted, sampled, estimate } = this.#counts;
    const line = (rank, words, about = "") => ({ rank, text: `Top ${about}${number(rank)}: ${words}` });
    if (!estimate) return [line(confirmed + predicted, "the model judges the rest not relevant", sampled ? "≈" : "")];
    return [
      line(estimate.likely_cutoff, `the best estimate of where 90% of the relevant images${this.#where} lie`),
      line(estimate.cutoff, `the safe cut-off, which holds 90% of them${this.#where} with 90% confidence`),
    ];
  }

  /** An audit takes no filters, so its count and its 90% are of all the images. */
  get #where() {
    return hasFilters(this.taught.filters) ? " in the whole collection" : "";
  }

  /** This may score every image, so it waits for a pause in the answers, and the round does not wait for it. */
  update(delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(async () => {
      if (this.isCurrent || !this.node.isConnected) return;
      const [turn, { name, filters }] = [++this.#asked, this.taught];
      try {
        const counts = await get("/lesson/estimate", { name, ...filters });
        if (turn === this.#asked) this.#show(counts);
      } catch (error) {
        complain(error.message);
      }
    }, delay);
  }

  #show(counts) {
    const { confirmed, predicted, sampled, estimate } = (this.#counts = counts);
    const figure = (value, words) => el("p", {}, el("strong", {}, value), el("span", {}, words));
    const about = sampled ? "≈" : "";
    const range = estimate && `${number(estimate.low)} to ${number(estimate.high)}`;
    const figures = estimate
      ? [
          figure(
            `About ${number(estimate.count)}`,
            `${this.#where ? "in the collection" : "relevant"}: ${range}, from ${counted(estimate.audited, "check")}`,
          ),
          figure(`Top ${number(estimate.likely_cutoff)}`, "best estimate for 90% of them"),
          figure(`Top ${number(estimate.cutoff)}`, "safe cut-off for 90%"),
        ]
      : [
          figure(`${about}${number(predicted)} more`, "judged relevant"),
          figure(`Top ${about}${number(confirmed + predicted)}`, "the model’s cut-off"),
        ];
    fill(this.node, confirmed + predicted > 0 && figures);
    this.onchange(counts.revision);
  }
}

export function askToAudit(begin) {
  const about =
    "The model’s own count can be far off. Answer for pictures drawn at random, and you get a count with a 90% range and two cut-offs: a best estimate and a safe one. Teach first: a better ranking gives a narrower range.";
  const sizes = Object.entries(AUDITS).map(([value, words]) =>
    el("option", { value, selected: value === "96" }, words),
  );
  const size = el("label", {}, "How many to check", el("select", { name: "clicks", autofocus: true }, sizes));
  ask("Estimate the count", [el("p", {}, about), size], "Start", (form) => begin(Number(form.get("clicks"))));
}
