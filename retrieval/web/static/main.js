// The entry point: the views, the theme, and the three ways to hand over a picture.

import { duplicatesView } from "./duplicates/view.js";
import { searchView } from "./find/view.js";
import { address, get, upload } from "./lib/api.js";
import { fill, iconButton } from "./lib/dom.js";
import { filtersIn } from "./lib/filters.js";
import { complain } from "./lib/notices.js";
import { go, start } from "./lib/router.js";
import { searchListView } from "./teach/search_list.js";
import { watchLost } from "./teach/unsaved.js";
import { teachView } from "./teach/view.js";

const root = document.documentElement;
const chooser = document.getElementById("file");
const curtain = document.getElementById("drop");

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.theme = root.dataset.theme = theme === system ? "" : theme;
}

let latest; // A slow upload must not replace the results of a later one.

async function searchBy(file) {
  const turn = (latest = { from: location.href });
  try {
    const limit = (await get("/collection")).upload_limit;
    if (file.size > limit) throw new Error(`It is larger than the upload limit of ${limit / 1e6} MB.`);
    const kept = await upload(file);
    if (turn !== latest || turn.from !== location.href) return;
    go(address("/search", { upload: kept.upload, ...filtersIn(new URLSearchParams(location.search)) }));
  } catch (error) {
    complain(`${file.name}: ${error.message}`);
  }
}

chooser.addEventListener("change", () => {
  if (chooser.files.length) searchBy(chooser.files[0]);
  chooser.value = "";
});
addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && searchBy(clipboardData.files[0]));
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  curtain.hidden = false;
});
curtain.addEventListener("dragleave", () => (curtain.hidden = true));
addEventListener("drop", (event) => {
  curtain.hidden = true;
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  searchBy(event.dataTransfer.files[0]);
});

addEventListener("keydown", (event) => {
  const box = document.querySelector(".asking input");
  if (event.key !== "/" || !box || event.target.matches("input, select") || document.querySelector("dialog")) return;
  event.preventDefault();
  box.select();
});

root.dataset.theme = localStorage.theme ?? "";
fill(document.getElementById("tools"), iconButton("theme", "Switch between light and dark", switchTheme));
const teaching = (context) => (context.query.has("name") ? teachView(context) : searchListView(context));
start({ "/": searchView, "/search": searchView, "/teach": teaching, "/duplicates": duplicatesView }, watchLost);
