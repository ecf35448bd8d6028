// The address alone decides what is shown, so every view can be bookmarked and Back works.
// Each entry of the history also keeps its place: the scroll, the focus, and the length of the list.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { busyState, clearNotices, emptyState, errorState } from "./notices.js";

const main = document.getElementById("view");
const PATIENCE = 600; // ms for which the last view stays up while the next one loads
const OVERLAY = "view"; // the parameter that opens something over a view, and leaves the view as it is
let views, oncollection, leaving, scrolling, current;

/** A view takes {query, collection, signal, length} and gives {title, content, shown?, more?, length?, overlay?}. */
export function start(viewsByPath, watch) {
  [views, oncollection] = [viewsByPath, watch];
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => (current?.address === withOverlay(null) ? showOverlay() : render()));
  const rememberSoon = () => (clearTimeout(scrolling), (scrolling = setTimeout(rememberPlace, 150)));
  for (const event of ["scroll", "focusin"]) addEventListener(event, rememberSoon);
  addEventListener("beforeunload", rememberPlace);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const modified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (!link || modified || event.defaultPrevented || link.origin !== origin || !(link.pathname in views)) return;
    event.preventDefault();
    if (link.hash) main.focus();
    else if (link.matches("a.tile")) openOverlay(link.dataset.key);
    else go(link.href, link.closest(".tabs") ? scrollY : 0);
  });
  render();
}

export function go(url, scroll = 0) {
  rememberPlace();
  const same = new URL(url, location).href === location.href;
  const focus = document.activeElement?.closest("main [data-key]")?.dataset.key;
  history[same ? "replaceState" : "pushState"]({ scroll, focus }, "", url);
  return render();
}

/** The present address with this key as its overlay, or with none. */
export function withOverlay(key) {
  const url = new URL(location);
  url.searchParams.delete(OVERLAY);
  if (key != null) url.searchParams.append(OVERLAY, key);
  return url.href;
}

function openOverlay(key) {
  if (!current) return;
  rememberPlace();
  history.pushState({ ...history.state, over: true }, "", withOverlay(key));
  showOverlay();
}

export function setOverlay(key) {
  history.replaceState({ ...history.state, length: current?.view.length() }, "", withOverlay(key));
  showOverlay();
}

export function closeOverlay() {
  if (current) history.state?.over ? history.back() : setOverlay(null);
}

const showOverlay = () => current?.view.overlay?.(new URLSearchParams(location.search).get(OVERLAY));

function rememberPlace() {
  if (!current) return;
  const focus = document.activeElement?.closest("main [data-key]")?.dataset.key ?? history.state?.focus;
  history.replaceState({ ...history.state, scroll: scrollY, focus, length: current.view.length?.() }, "");
}

function notFound() {
  const home = el("a.button", { href: "/" }, "Show all images");
  return { title: "Not found", content: emptyState("warning", "There is no such page", location.pathname, home) };
}

export async function render() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const { scroll = 0, focus, length } = history.state ?? {};
  current = null;
  main.ariaBusy = "true";
  clearNotices();
  for (const open of document.querySelectorAll("dialog")) open.remove();
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.pathname === location.pathname.replace("/search", "/") ? "page" : null;
  }
  const slow = setTimeout(() => signal.aborted || fill(main, busyState("Loading…")), PATIENCE);
  let view, collection;
  try {
    collection = await get("/collection");
    fill(document.getElementById("collection"), collection.name);
    oncollection(collection);
    const query = new URLSearchParams(location.search);
    view = await (views[location.pathname] ?? notFound)({ query, collection, signal, length });
  } catch (error) {
    view = { title: "Error", content: errorState(error, render) };
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  document.title = `${view.title} · ${collection?.name ?? "retrieval"}`;
  const refocus = () =>
    focus && main.querySelector(`[data-key="${CSS.escape(focus)}"]`)?.focus({ preventScroll: true });
  fill(main, view.content).focus({ preventScroll: true });
  refocus();
  scrollTo(0, 0);
  await view.shown?.();
  while (!signal.aborted && main.offsetHeight < scroll + innerHeight && scroll && (await view.more?.()));
  if (signal.aborted) return;
  if (document.activeElement === main) refocus();
  scrollTo(0, scroll);
  current = { view, address: withOverlay(null) };
  showOverlay();
  main.ariaBusy = "false";
}
