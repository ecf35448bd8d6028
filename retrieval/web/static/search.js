// Searching by a picture or a box in it: the query beside its results.

import { address, get } from "./api.js";
import { el, fill, icon, iconButton, percent } from "./dom.js";
import { askForLesson } from "./lessons.js";
import { busyState, emptyState, errorState } from "./notices.js";
import { queryPicture } from "./region.js";
import { go, render } from "./router.js";
import { WORDS_HUE, hitTile, hueOf, moveByArrows, objectBox } from "./tiles.js";
import { wordsField, wordsView } from "./words.js";

const SEARCHES = {
  category: ["By object", "For each object in the query, the nearest objects of its class."],
  default: ["Whole picture", "The images that share the query’s classes and look most like it."],
  appearance: ["Appearance", "The images that look most like the query, whatever their classes."],
  semantic: ["Semantic code", "The images whose codes are nearest in Hamming distance."],
  labels: ["Surest", "For each class in the query, the images that most surely hold it."],
  clusters: ["Clusters", "For each object in the query, the members of the nearest cluster of regions."],
};
const BY_REGIONS = ["This part", "The images with a part like the one in the box."];
const NARROW = 760; // pixels, as in the style sheets
const ROW_TILE = 165; // pixels
const MANY = 48;
const MOST = 2000;

export async function searchView({ query, collection, signal }) {
  const [id, upload] = [query.get("id"), query.get("upload")];
  if (query.get("text")) return wordsView({ query, signal });
  if (!id && !upload) return { title: "Search", content: invitation(collection) };
  const image = await get(id ? `/images/${encodeURIComponent(id)}` : `/uploads/${encodeURIComponent(upload)}`);
  const offered = Object.keys(SEARCHES).filter((by) => collection.searches.includes(by));
  const asked = {
    id,
    upload,
    box: query.get("box"),
    by: query.get("by"),
    class: query.getAll("class"),
    without: query.getAll("without"),
  };
  const link = (changes) => address("/search", { ...asked, ...changes });
  const byRegions = collection.words && asked.box;
  const usual = byRegions ? "default" : offered[0];
  const wording = (by) => (byRegions && by === "default" ? BY_REGIONS : SEARCHES[by]);
  const boxable = collection.model && image.size;
  const corners = asked.box
    ?.trim()
    .split(/[\s,]+/)
    .map(Number);
  const picture = queryPicture(image, corners, boxable && ((box) => go(link({ box: box.join() }))));
  const [objects, tabs, results] = [
    el("div.found"),
    el("nav.tabs", { "aria-label": "Kind of search" }),
    el("div", { onkeydown: moveByArrows }),
  ];

  function showTabs(by) {
    const tab = (name) =>
      el(
        "a",
        { href: link({ by: name }), title: wording(name)[1], "aria-current": name === by && "page", "data-key": name },
        wording(name)[0],
      );
    fill(tabs, offered.map(tab));
  }

  function showObjects(found) {
    const boxes = found.map((object) => objectBox(object, image.size, hueOf(collection, object.class)));
    const chip = (object, i) => {
      const [light, dim] = [true, false].map((on) => () => boxes[i].classList.toggle("lit", on));
      return el(
        "a.chip",
        {
          href: link({ box: object.box.map(Math.round).join() }),
          title: "Search by this box alone",
          onpointerenter: light,
          onpointerleave: dim,
          onfocus: light,
          onblur: dim,
        },
        el("span.dot", { "--hue": hueOf(collection, object.class) }),
        object.class,
        el("span.count", {}, percent(object.probability)),
      );
    };
    fill(picture.objects, boxes);
    fill(
      objects,
      el("h2", {}, asked.box ? "In the box" : "In this picture"),
      el("div.chips", {}, found.length ? found.map(chip) : el("p", {}, "None of the model’s classes.")),
    );
  }

  /** With no `length` it fills one row, so that every class of the query is in sight. */
  function group(label, hits, length, by) {
    const k = length ?? Math.max(3, Math.floor(results.clientWidth / ROW_TILE));
    const tile = (hit) =>
      hitTile(hit, {
        score: hit.score.toFixed(2),
        hue: hit.class ? (by === "appearance" ? null : hueOf(collection, hit.class)) : WORDS_HUE,
      });
    const onclick = () => search(Math.min(MOST, k + MANY), label);
    const more = hits.length >= k && k < MOST && el("button.more", { onclick }, "Show more");
    const title = el("h2", {}, el("span.dot", { "--hue": hueOf(collection, label) }), label);
    return el(
      "section.group",
      { "data-group": label },
      label &&
        el(
          "header",
          {},
          title,
          el("a", { href: address("/", { class: label }) }, "Browse this class"),
          !length && more,
        ),
      el(length || hits.length < k ? "div.rows" : "div.rows.single", {}, hits.slice(0, k).map(tile)),
      length && more,
    );
  }

  const lengths = new Map(); // of the groups that the user has made longer
  async function search(longer, grown) {
    let by = asked.by ?? usual;
    // One more, since an indexed image finds itself and is left out.
    const run = () => get("/search", { ...asked, by, k: Math.max(MANY, ...lengths.values()) + 1 });
    if (longer) lengths.set(grown, longer);
    try {
      let answer = await run();
      const classless = answer.grouped && !answer.objects.length;
      if (classless && !asked.by) {
        by = "appearance";
        answer = await run();
      }
      if (signal.aborted) return;
      const hits = answer.hits.filter((hit) => hit.id !== image.id);
      const lists = Map.groupBy(hits, (hit) => (answer.grouped ? hit.class : ""));
      const groups = [...lists].map(([label, members]) =>
        group(label, members, lengths.get(label) ?? (lists.size > 1 ? null : MANY), by),
      );
      const about =
        classless && !asked.by
          ? "No class was found in the query, so these are the images that look most like it."
          : wording(by)[1];
      const empty = classless
        ? emptyState(
            "search",
            "No object to search by",
            "This search needs one of the model’s classes in the query.",
            el("a.button", { href: link({ by: "appearance" }) }, "Search by appearance"),
          )
        : emptyState("search", "No image matches", "Take a filter away, or try another kind of search.");
      showTabs(by);
      if (collection.model) showObjects(answer.objects);
      fill(results, groups.length ? [el("p.about", {}, about), groups] : empty);
      if (longer)
        results
          .querySelector(`[data-group="${CSS.escape(grown)}"] .tile:nth-child(${longer - MANY})`)
          ?.focus({ preventScroll: true });
    } catch (error) {
      fill(results, errorState(error, render));
    }
  }

  showTabs(asked.by ?? usual);
  fill(results, busyState("Searching…"));
  const name = image.name ?? "Your picture";
  const seed = id ? { relevant: [image.id] } : { like: upload };
  const panel = el(
    "aside.query",
    {},
    picture.node,
    el("h1", { title: image.path }, name),
    el(
      "p",
      {},
      image.size && `${image.size.join(" × ")} · `,
      el("a", { href: image.picture, target: "_blank" }, "View large"),
      boxable && " · Drag to search by a part",
    ),
    objects,
    boxable &&
      el(
        "details",
        { open: innerWidth > NARROW || Boolean(asked.box) || asked.class.length + asked.without.length > 0 },
        el("summary", {}, "Box and filters"),
        boxField(asked.box, (box) => go(link({ box }))),
        filters(collection, asked, link),
      ),
    el("button.primary", { onclick: () => askForLesson(seed) }, icon("teach"), "Teach a search from this"),
  );
  return { title: name, content: el("div.page.search", {}, panel, el("section", {}, tabs, results)), shown: search };
}

function boxField(box, change) {
  const input = el("input", {
    value: box,
    placeholder: "Box: x0,y0,x1,y1",
    "aria-label": "Box in pixels",
    "data-key": "box",
  });
  const onsubmit = (event) => (event.preventDefault(), change(input.value.trim() || null));
  return el(
    "form",
    { onsubmit },
    el("div.field", {}, input, box && iconButton("no", "Search by the whole picture", () => change(null))),
  );
}

function filters(collection, asked, link) {
  const free = collection.classes
    .map((entry) => entry.class)
    .filter((name) => ![...asked.class, ...asked.without].includes(name));
  const kinds = Object.entries({ class: "With", without: "Without" });
  const chooser = ([key, word]) =>
    el(
      "select",
      {
        "aria-label": `${word} a class`,
        "data-key": key,
        onchange: ({ target }) => go(link({ [key]: [...asked[key], target.value] })),
      },
      el("option", { value: "" }, `${word}…`),
      free.map((name) => el("option", { value: name }, name)),
    );
  const chips = kinds.flatMap(([key, word]) =>
    asked[key].map((name) =>
      el(
        "a.chip",
        { href: link({ [key]: asked[key].filter((other) => other !== name) }), title: "Take this filter away" },
        `${word} ${name}`,
        icon("no"),
      ),
    ),
  );
  return el("div", {}, el("div.field", {}, kinds.map(chooser)), chips.length > 0 && el("div.chips", {}, chips));
}

function invitation(collection) {
  const browse = el("a.button", { href: "/" }, "Pick from the collection");
  const choose = el(
    "button.primary",
    { onclick: () => document.getElementById("file").click() },
    icon("upload"),
    "Choose a picture",
  );
  const state = collection.model
    ? emptyState(
        "picture",
        "Search by a picture",
        "Drop or paste one anywhere on this page. You can then draw a box to search by a part of it.",
        el("div.field", {}, choose, browse),
      )
    : emptyState(
        "picture",
        "Search by one of its images",
        "This collection was made from vectors, and has no model to read new pictures with.",
        browse,
      );
  return el("div.page", {}, collection.words && wordsField(), el("div.invitation", {}, state));
}
