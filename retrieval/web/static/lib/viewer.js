// One picture, large, over the list that it came from: its path to copy, and its file.

import { el, fill, icon, iconButton, number } from "./dom.js";
import { downloadNote, locateButton } from "./locating.js";
import { dialog } from "./notices.js";
import { frame, hitBox } from "./tiles.js";

async function copy(input, button) {
  input.select();
  // The clipboard's own interface is missing over plain HTTP to another machine.
  const modern = await navigator.clipboard?.writeText(input.value).then(
    () => true,
    () => false,
  );
  fill(button, icon("copy"), modern || document.execCommand("copy") ? "Copied" : "Press Ctrl+C");
}

/** The words and classes that the list was asked for. With none, the server takes the model's classes. */
function askedInAddress() {
  const query = new URLSearchParams(location.search);
  return { text: query.getAll("text").filter(Boolean), class: query.getAll("class") };
}

/** `step(by)` moves along the list, and `similar(hit)` is the address of a search by a picture. */
export function openViewer({ step, similar, onclose, asked = askedInAddress() }) {
  const [stage, footer, place] = [el("div.stage"), el("footer"), el("span.count")];
  const arrows = step
    ? [iconButton("left", "Previous", () => step(-1)), iconButton("right", "Next", () => step(1))]
    : [];
  const node = dialog("", stage, footer, downloadNote("Locating a word"));
  node.classList.add("viewer");
  node.querySelector("h2").after(place, ...arrows);
  node.tabIndex = -1;
  node.focus();
  if (onclose) node.addEventListener("close", onclose);
  node.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.metaKey && !event.target.matches("input")) step?.(by);
  });
  let touched;
  stage.onpointerdown = (event) => (touched = event.pointerType === "touch" ? event.clientX : NaN);
  stage.onpointerup = ({ clientX }) => Math.abs(clientX - touched) > 50 && step?.(Math.sign(touched - clientX));

  function show(hit, rank) {
    const path = el("input", { readonly: true, value: hit.path, "aria-label": "Path" });
    const copying = el("button", { onclick: () => copy(path, copying) }, icon("copy"), "Copy path");
    if (footer.contains(document.activeElement)) node.focus();
    node.ariaLabel = node.querySelector("h2").textContent = hit.name;
    node.dataset.id = hit.id;
    fill(place, rank != null && `No. ${number(rank + 1)}`);
    const draw = (boxes) => fill(stage, frame(hit, { size: "large" }, boxes));
    draw(hitBox(hit));
    fill(
      footer,
      path,
      copying,
      locateButton(hit, asked, draw),
      el("a.button", { href: hit.original, download: true }, icon("download"), "Original"),
      el("a.button.primary", { href: similar(hit) }, icon("search"), "Find similar"),
    );
    path.scrollLeft = path.scrollWidth;
  }
  return { node, show };
}
