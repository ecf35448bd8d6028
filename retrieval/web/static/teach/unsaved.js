// Answers that did not reach the server. They stay announced, across views and reloads, until saved or dropped.

import { post } from "../lib/api.js";
import { counted, el, fill, icon } from "../lib/dom.js";

const node = document.getElementById("lost");
let key; // Ids mean other pictures in another collection, which may be served at the same address later.
let cause = "";

/** Each is {name, id, mark, was}. */
const stored = () => JSON.parse(localStorage.getItem(key) ?? "[]");

function keep(answers) {
  if (answers.length) localStorage.setItem(key, JSON.stringify(answers));
  else localStorage.removeItem(key);
  show();
}

export function watchLost(collection) {
  key = `lost ${collection.key}`;
  show();
}

export const lostIn = (name) => stored().filter((answer) => answer.name === name).length;

export function lose(name, ids, mark, was, message) {
  const others = stored().filter((answer) => answer.name !== name || !ids.includes(answer.id));
  cause = message;
  keep([...others, ...ids.map((id) => ({ name, id, mark, was }))]);
}

/** The server has answered. What it holds, what has been answered anew, and what has gone are no longer lost. */
export function reconcile(state) {
  const markOf = (id) => ["confirmed", "rejected", "skipped"].find((mark) => state[mark].includes(id)) ?? "none";
  const ended = new Set([...(state.changed ?? []), ...(state.gone ?? [])]);
  const isSettled = ({ name, id, mark }) => name === state.name && (markOf(id) === mark || ended.has(id));
  cause = "";
  if (stored().length) keep(stored().filter((answer) => !isSettled(answer)));
}

async function saveAgain() {
  const groups = Map.groupBy(stored(), ({ name, mark, was }) => JSON.stringify([name, mark, was]));
  try {
    for (const answers of groups.values()) {
      const [{ name, mark, was }, ids] = [answers[0], answers.map((answer) => answer.id)];
      const state = await post("/lesson/answers", { name }, { ids, mark, was });
      reconcile(state);
      if (state.kept.length) cause = "Those pictures have been given other answers since, which stay.";
    }
  } catch (error) {
    cause = error.message;
  }
  show();
  dispatchEvent(new Event("answerschange"));
}

function show() {
  const { length } = stored();
  const drop = () => (keep([]), dispatchEvent(new Event("answerschange")));
  const words = `${counted(length, "answer")} ${length === 1 ? "was" : "were"} not saved.`;
  fill(
    node,
    length > 0 &&
      el(
        "p.notice.failed",
        { role: "alert" },
        icon("warning"),
        el("span", {}, el("strong", {}, words), ` ${cause}`),
        el("button", { onclick: saveAgain }, "Save again"),
        el("button", { onclick: drop }, "Discard"),
      ),
  );
}

addEventListener("storage", show);
