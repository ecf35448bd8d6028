// The address alone decides what is shown, so every view can be bookmarked and Back works.

import { get } from "./api.js";
import { fill } from "./dom.js";
import { busyState, errorState } from "./notices.js";

const main = document.getElementById("view");
const PATIENCE = 600; // ms for which the last view stays up while the next one loads
let views, leaving, scrolling;

/** A view takes {query, collection, signal} and gives {title, content, more?, shown?}. */
export function start(viewsByPath) {
  views = viewsByPath;
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => render());
  addEventListener("scroll", () => {
    clearTimeout(scrolling);
    scrolling = setTimeout(rememberScroll, 200);
  });
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const modified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (!link || modified || event.defaultPrevented || !(link.pathname in views)) return;
    event.preventDefault();
    if (link.hash) main.focus();
    else go(link.href, link.closest(".tabs") ? scrollY : 0);
  });
  render();
}

export function go(url, scroll = 0) {
  rememberScroll();
  const same = new URL(url, location).href === location.href;
  history[same ? "replaceState" : "pushState"]({ scroll }, "", url);
  return render();
}

function rememberScroll() {
  if (main.ariaBusy !== "true") history.replaceState({ scroll: scrollY }, "");
}

export async function render() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const scroll = history.state?.scroll ?? 0;
  const focused = document.activeElement?.dataset.key;
  main.ariaBusy = "true";
  document.querySelector("dialog")?.close();
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.pathname === location.pathname ? "page" : null;
  }
  const slow = setTimeout(() => signal.aborted || fill(main, busyState("Loading…")), PATIENCE);
  let view, collection;
  try {
    collection = await get("/collection");
    fill(document.getElementById("collection"), collection.name);
    view = await views[location.pathname]({ query: new URLSearchParams(location.search), collection, signal });
  } catch (error) {
    view = { title: "Error", content: errorState(error, render) };
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  document.title = `${view.title} · ${collection?.name ?? "retrieval"}`;
  fill(main, view.content);
  const again = focused && main.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  (again || main).focus({ preventScroll: true });
  scrollTo(0, 0);
  await view.shown?.();
  while (!signal.aborted && main.offsetHeight < scroll + innerHeight && scroll && (await view.more?.()));
  if (signal.aborted) return;
  if (scroll) scrollTo(0, scroll);
  main.ariaBusy = "false";
}
