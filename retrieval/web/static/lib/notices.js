// Empty, busy and error states, passing messages, and dialogs.

import { el, fill, icon, iconButton } from "./dom.js";

const notices = document.getElementById("notices");

export const emptyState = (picture, title, text, ...actions) =>
  el("div.state", {}, icon(picture), el("h2", {}, title), el("p", {}, text), actions);

export const busyState = (text) => el("div.state.waiting", { role: "status" }, el("span.spinner"), el("p", {}, text));

export function errorState(error, retry) {
  const isLasting = error.status === 400 || error.status === 404;
  const again = isLasting
    ? el("a.button", { href: location.pathname }, "Start afresh")
    : el("button", { onclick: retry }, icon("again"), "Try again");
  const node = emptyState("warning", error.status === 404 ? "Not found" : "That did not work", error.message, again);
  node.classList.add("failed");
  node.setAttribute("role", "alert");
  return node;
}

export function tell(text, time = 2500) {
  const node = el("p.notice", {}, text);
  notices.querySelector(".notice:not(.failed)")?.remove();
  notices.append(node);
  setTimeout(() => node.remove(), time);
}

/** Stays until it is dismissed or the view changes. One about the connection goes when that is back. */
export function complain(text) {
  const dismiss = iconButton("no", "Dismiss", clearNotices);
  fill(notices, el("p.notice.failed", { role: "alert" }, icon("warning"), el("span", {}, text), dismiss));
}

export const clearNotices = () => fill(notices);
addEventListener("serverup", () => /does not answer|cut short/.test(notices.textContent) && clearNotices());

export function dialog(title, ...content) {
  const close = () => node.close();
  const node = el(
    "dialog",
    { "aria-label": title, onclose: () => node.remove(), onmousedown: (event) => event.target === node && close() },
    el("div", {}, el("header", {}, el("h2", {}, title), iconButton("no", "Close", close)), content),
  );
  document.body.append(node);
  node.showModal();
  return node;
}

/** A dialog with a form. It stays open, with the message, if `act` fails. */
export function ask(title, fields, action, act) {
  const problem = el("p.problem", { role: "alert" });
  const submit = el("button.primary", {}, action);
  const cancel = el("button", { type: "button", onclick: () => node.close() }, "Cancel");
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(new FormData(event.target));
      node.close();
    } catch (error) {
      fill(problem, error.message);
      submit.disabled = false;
    }
  }
  const node = dialog(title, el("form", { onsubmit }, fields, problem, el("footer", {}, cancel, submit)));
}
