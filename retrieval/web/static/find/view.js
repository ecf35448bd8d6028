// Finding photographs: by words, a picture, filters, or nothing at all.

import { address, get } from "../lib/api.js";
import { counted, el, fill, icon, percent } from "../lib/dom.js";
import { exportList } from "../lib/export.js";
import { filtersIn, hasFilters, plainName } from "../lib/filters.js";
import { busyState, emptyState, errorState } from "../lib/notices.js";
import { go, render } from "../lib/router.js";
import { askForNewSearch } from "../teach/search_list.js";
import { classList } from "./class_list.js";
import { Listing } from "./hit_list.js";
import { queryPanel } from "./picture_panel.js";
import { searchBox } from "./search_box.js";

const RANKINGS = {
  default: ["Best match", "Most alike first."],
  appearance: ["Looks alone", "The images that look most like it, whatever their classes."],
  category: ["Object by object", "For each object in it, the nearest category codes of that class."],
  labels: ["Surest of each class", "For each class in it, the images that most surely hold that class."],
  semantic: ["Hamming distance", "The images whose semantic codes are nearest."],
  clusters: ["Clusters of regions", "For each object in it, the members of the nearest cluster."],
};
const MOST_RANKED = 2000;
const MOST_FETCHED = 10000;

export async function searchView({ query, collection, signal, length }) {
  const filters = filtersIn(query);
  const own = ["text", "id", "upload", "box", "by", "object"].map((key) => [key, query.get(key) || null]);
  const asked = { ...Object.fromEntries(own), ...filters };
  const link = (changes) => address("/search", { ...asked, ...changes });
  const source = asked.id ? `/images/${encodeURIComponent(asked.id)}` : `/uploads/${encodeURIComponent(asked.upload)}`;
  const image = (asked.id || asked.upload) && (await get(source));
  const plan = planOf(collection, asked, filters, image, query);
  const similar = (hit) => address("/search", { id: hit.id, ...filters });
  const listing = new Listing({ ...plan, omit: image?.id, similar, signal });
  const panel = image && queryPanel(collection, image, asked, link);
  const side = panel ? panel.node : sideList(collection, asked, filters);
  const [about, notes, results] = [el("p"), el("div.notes"), el("div", {}, busyState("Searching…"))];

  let total;
  const onexport = () => {
    const most = listing.finished ? listing.longest : Math.min(total, plan.most);
    const { matches, grouped } = listing.answer;
    exportList(plan.exported, plan.isRanked ? matches || listing.longest : most, most, grouped);
  };
  const exporting = el("button", { onclick: onexport, hidden: true }, icon("download"), "Export");

  async function shown() {
    side?.querySelector("a[aria-current=page]")?.scrollIntoView({ block: "nearest", inline: "center" });
    try {
      const counting = plan.isRanked || get("/count", filters);
      const [counts] = await Promise.all([counting, listing.extend(length || undefined)]);
      total = listing.answer.searched ?? counts.count;
      fill(
        notes,
        (listing.answer.notes ?? []).map((note) => el("p", {}, note)),
      );
      panel?.showObjects(listing.answer.objects);
      fill(about, listing.hits.length > 0 && plan.about(total, listing.answer));
      fill(results, listing.hits.length ? listing.node : nothing(collection, listing.answer, link));
      exporting.hidden = !listing.hits.length;
    } catch (error) {
      fill(results, errorState(error, render));
    }
  }

  const teaching = teachButton(collection, asked, image, listing);
  const actions = [image && rankingField(collection, plan.by, link), teaching, exporting];
  const heading = el(
    "header.heading",
    {},
    el("h1", { title: image?.path }, plan.title),
    about,
    el("div.field", {}, actions),
  );
  const content = el(
    `div.page${image ? ".search" : side ? ".browse" : ""}`,
    {},
    searchBox(collection, asked, image),
    side,
    el("section", {}, heading, notes, results),
  );
  return { title: plan.title, content, shown, length: () => listing.length, overlay: (key) => listing.view(key) };
}

/** How to fetch, count, describe and export what is asked. */
function planOf(collection, asked, filters, image, query) {
  const { object, ...rest } = asked;
  const known = (name) => collection.classes.find((entry) => entry.class.toLowerCase() === name.toLowerCase())?.class;
  if (!image && !asked.text) {
    const names = filters.class.map((name) => known(name) ?? plainName(name));
    return {
      title: names.join(" and ") || (hasFilters(filters) ? "Filtered images" : "All images"),
      fetch: (start, end) => get("/images", { ...filters, start, count: Math.min(end - start, MOST_FETCHED) }),
      exported: (count) => ["/images/export", { ...filters, count }],
      about: (total) => counted(total, "image") + (names.length ? ", surest first" : ""),
      score: names.length ? percent : null,
      most: Infinity,
    };
  }
  const by = asked.by ?? (object && collection.searches.includes("category") ? "category" : "default");
  const [text, id, upload] = ["text", "id", "upload"].map((key) => query.getAll(key).filter(Boolean));
  const request = { ...rest, text, id, upload, by, class: [...filters.class, object] };
  const order = (answer) => {
    if (!image && !answer.texts.length) return filters.class.length ? "Surest first." : "";
    if (!image) return answer.matches_well ? "Likeliest first." : "Nothing matches well. These come closest.";
    if (answer.texts.length) return "Those that are like it and show the words come first.";
    return by === "default" && asked.box ? "Those with a part like the one in the box come first." : RANKINGS[by][1];
  };
  const others = id.length + upload.length - 1;
  const like = image && `Like ${image.name?.split("/").at(-1) ?? "your picture"}${others ? ` and ${others} more` : ""}`;
  return {
    title: [like, ...text].filter(Boolean).join(", "),
    fetch: (start, k) => get("/search", { ...request, start, k }),
    exported: (count) => ["/search/export", { ...request, omit: image?.id, k: count }],
    about: (total, answer) => `${counted(total, "image")} searched. ${order(answer)}`,
    score: (score, { texts }) => (image ? score.toFixed(2) : texts.length + filters.class.length > 0 && percent(score)),
    most: MOST_RANKED,
    isRanked: true,
    by,
  };
}

function sideList(collection, asked, filters) {
  const link = (name) => address("/", { ...filters, class: name, without: filters.without.filter((x) => x !== name) });
  if (!collection.classes.length && !collection.taught.length) return null;
  const isWhole = !hasFilters({ ...filters, class: [] });
  return classList(collection, asked.text && !filters.class.length ? null : filters.class, link, isWhole);
}

function rankingField(collection, by, link) {
  const offered = Object.keys(RANKINGS).filter((name) => collection.searches.includes(name));
  const option = (name) => el("option", { value: name, selected: name === by }, RANKINGS[name][0]);
  const onchange = ({ target }) => go(link({ by: target.value }));
  const attributes = { onchange, "aria-label": "Ranking", "data-key": "by" };
  const research = el("optgroup", { label: "Research rankings" }, offered.slice(2).map(option));
  return offered.length > 1 && el("select", attributes, offered.slice(0, 2).map(option), research);
}

function teachButton(collection, asked, image, listing) {
  const taught = !image && !asked.text && collection.taught.find((entry) => asked.class.includes(entry.class));
  if (taught) return el("a.button", { href: address("/teach", { name: taught.name }) }, icon("teach"), "Teach more");
  const seed = image ? (image.id ? { relevant: [image.id] } : { like: asked.upload }) : {};
  function onclick() {
    const { texts, ruled_out = [] } = listing.answer ?? {};
    const filters = filtersIn(new URLSearchParams(location.search));
    const without = [...filters.without, ...ruled_out];
    const text = (ruled_out.length ? texts.join(", ") : asked.text) || undefined;
    askForNewSearch({ ...seed, text }, { ...filters, without });
  }
  const title = "Improve these results by answering yes or no, and keep them as a class";
  return (image || asked.text) && el("button", { onclick, title }, icon("teach"), "Teach");
}

function nothing(collection, answer, link) {
  if (!collection.count)
    return emptyState(
      "picture",
      "This collection is empty",
      "Add photographs with retrieval index, then reload the page.",
    );
  if (!answer.grouped || answer.objects.length)
    return emptyState("search", "No image matches", "Take a filter away, or try another search.");
  const usual = el("a.button", { href: link({ by: null }) }, "Rank by the best match");
  return emptyState(
    "search",
    "No object to search by",
    "This ranking needs one of the model’s classes in the picture.",
    usual,
  );
}
