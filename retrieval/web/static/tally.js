// What a lesson has found: its estimated count, its cut-off, and the lists to export.

import { address, get } from "./api.js";
import { counted, el, fill, icon, number } from "./dom.js";
import { ask, complain, dialog } from "./notices.js";

const AUDITS = { 48: "48 pictures: a rough figure", 96: "96 pictures", 200: "200 pictures: a narrower range" };
const EXPORTS = {
  confirmed: ["Relevant", "The images that you labelled relevant."],
  shortlist: ["Down to the cut-off", "Those, then the best of the rest as far as the cut-off."],
  predicted: ["Predicted", "Unlabelled images that look relevant to the model."],
  rejected: ["Not relevant", "The images that you labelled not relevant."],
};

export class Tally {
  node = el("div.tally");
  /** {rank, text}: the first `rank` of the best results lie above the cut-off. */
  cutoff = null;
  #asked = 0;

  constructor(session, onchange) {
    Object.assign(this, { session, onchange });
  }

  /** This may score every image, so it is asked for apart from the round, which must not wait for it. */
  async update() {
    const [turn, found] = [++this.#asked, this.session.count("confirmed")];
    try {
      const counts = await get("/lesson/estimate", { name: this.session.name });
      if (turn === this.#asked) this.#show(found, counts);
    } catch (error) {
      complain(error.message);
    }
  }

  #show(found, { predicted, sampled, estimate }) {
    const figure = (value, words) => el("p", {}, el("strong", {}, value), el("span", {}, words));
    const about = sampled && !estimate ? "≈" : "";
    const rank = estimate?.cutoff ?? found + predicted;
    const reason = estimate
      ? "they hold 90% of the relevant images, with 90% confidence"
      : "the model judges the rest not relevant";
    this.cutoff = found ? { rank, text: `Cut-off after the top ${about}${number(rank)}: ${reason}` } : null;
    const count = estimate
      ? figure(
          `About ${number(estimate.count)}`,
          `relevant: ${number(estimate.low)} to ${number(estimate.high)}, from ${counted(estimate.audited, "check")}`,
        )
      : figure(`${about}${number(predicted)} more`, "look relevant to the model");
    fill(
      this.node,
      found && [
        count,
        figure(`Top ${about}${number(rank)}`, estimate ? "cut-off for 90% of them" : "the model’s cut-off"),
      ],
    );
    this.onchange();
  }
}

export function askToAudit(begin) {
  const about =
    "The model’s own count can be far off. Answer for pictures drawn at random, and you get a count with a 90% range and a cut-off to rely on. Teach first: a better ranking gives a narrower range.";
  const sizes = Object.entries(AUDITS).map(([value, words]) =>
    el("option", { value, selected: value === "96" }, words),
  );
  const size = el("label", {}, "How many to check", el("select", { name: "clicks", autofocus: true }, sizes));
  ask("Estimate the count", [el("p", {}, about), size], "Start", (form) => begin(Number(form.get("clicks"))));
}

export function offerExports(name) {
  const link = ([kind, [title, about]]) =>
    el(
      "a.export",
      { href: address("/api/lesson/export", { name, kind }), download: true },
      icon("download"),
      el("strong", {}, title),
      el("span", {}, about),
    );
  dialog("Export as CSV", Object.entries(EXPORTS).map(link));
}
