// The keyboard while teaching.

import { el } from "../lib/dom.js";
import { dialog } from "../lib/notices.js";
import { neighbour } from "../lib/tiles.js";
import { enlarge } from "./answer_grid.js";

const MARKS = { y: "confirmed", n: "rejected", s: "skipped", backspace: "none", delete: "none" };
const HELP = [
  [["Y"], "Relevant"],
  [["N"], "Not relevant"],
  [["S"], "Skip: do not ask again"],
  [["Backspace"], "Take the answer away"],
  [["Enter"], "The remaining questions are not relevant"],
  [["A"], "The remaining questions are relevant"],
  [["Shift", "Y"], "Accept all results up to this one"],
  [["U"], "Undo"],
  [["R"], "Rank the results again"],
  [["Space"], "Enlarge the picture"],
  [["←", "↑", "↓", "→"], "Move"],
  [["Q"], "Go between the questions and the results"],
];

export function showKeys() {
  const row = ([keys, meaning]) => [
    el(
      "dt",
      {},
      keys.map((key) => el("kbd", {}, key)),
    ),
    el("dd", {}, meaning),
  ];
  dialog("Keys", el("dl.keys", {}, HELP.map(row)));
}

/** A key acts on the focused picture, or else on the first open question. */
export function handleKey(event, view) {
  const key = event.key.toLowerCase();
  const open = document.querySelector("dialog[open]");
  if (open?.matches(".viewer") && key === " " && event.target === open && !event.repeat) {
    open.close();
    return event.preventDefault();
  }
  const viewed = open?.matches(".viewer") && key in MARKS && !event.shiftKey && !event.repeat && open.dataset.id;
  if (viewed) open.close();
  else if (open || event.altKey) return;
  const { results, questions } = view;
  const grid = results.hitAt(document.activeElement) ? results : questions;
  const hit = grid.hitAt(document.activeElement) ?? questions.unanswered[0];
  if (viewed && hit?.id !== Number(viewed)) return; // The lists have moved behind the viewer.
  const onControl = event.target.matches("a, button") && !event.target.closest(".tile");
  const actions = {
    u: () => view.undo(),
    a: () => view.answerRest("confirmed"),
    r: () => view.rerank(),
    q: () => (grid === results ? questions : results).enter(),
    "?": showKeys,
    enter: !onControl && grid === questions && (() => view.answerRest("rejected")),
    " ": !onControl && hit && (() => enlarge(hit)),
  };
  let action = actions[key];
  if (event.ctrlKey || event.metaKey) action = key === "z" && !event.shiftKey && actions.u;
  else if (key === "y" && event.shiftKey && grid === results) action = () => view.acceptUpTo(hit);
  else if (key in MARKS && hit) action = () => view.answer(grid, hit, MARKS[key], true);
  else if (key.startsWith("arrow") && event.target.closest(".tile")) action = () => move(event, grid, view);
  if (!action) return;
  event.preventDefault();
  // A key held down must not answer for pictures that nobody has looked at.
  if (!event.repeat || key.startsWith("arrow")) action();
}

function move({ key, target }, grid, { results, questions }) {
  const beyond = { ArrowUp: grid === questions && results, ArrowDown: grid === results && questions }[key];
  const next = neighbour(target.closest(".tile"), key, grid.tiles);
  if (next) next.focus();
  else if (beyond) beyond.enter();
}
