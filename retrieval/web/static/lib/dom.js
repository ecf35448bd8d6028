// Building elements. Strings only ever become text nodes or attribute values, never markup.

/** el("a.chip", {href, onclick, "--ratio": 1.5}, ...children). False and null are left out. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(3).filter(Boolean));
  return node;
}

const ICONS = {
  yes: "M5 12.5l4.5 4.5L19 7.5",
  no: "M6.5 6.5l11 11m0-11l-11 11",
  skip: "M6 6.5l7.5 5.5L6 17.5zM18 6v12",
  many: "M2.5 12.5L7 17l9.5-9.5M12 16.5l.5.5L22 7.5",
  undo: "M9 5L4 10l5 5M4 10h10.5a5 5 0 0 1 0 10H11",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M4.5 15v4.5h15V15",
  theme: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17v17m0-12.5h7m-7 4h8.5m-8.5 4h7",
  picture: "M3.5 5h17v14h-17zM3.5 16l5-5 4.5 4.5 2.5-2.5 5 5M15.5 9h.01",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zm5 11.5L20 20",
  teach: "M2.5 9.5L12 5l9.5 4.5L12 14zM6.5 11.5V16c3 2.7 8 2.7 11 0v-4.5",
  warning: "M12 4l9.5 16h-19zM12 10v4.5m0 2.7h.01",
  again: "M19.5 12a7.5 7.5 0 1 1-2.5-5.6L19.5 9M19.5 4v5h-5",
  bin: "M4.5 7h15M9.5 7V4.5h5V7M6.5 7l1 13h9l1-13",
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
  copy: "M9 9h11v11H9zM5.5 15H4V4h11v1.5",
  filter: "M4 6.5h16M7 12h10m-7 5.5h4",
  crop: "M7 3v14h14M3 7h14v14",
  keys: "M3 6.5h18v11H3zM7 10.5h.01m3.3 0h.01m3.4 0h.01m3.3 0h.01M8 14h8",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export const iconButton = (name, title, onclick) =>
  el("button.plain", { type: "button", title, "aria-label": title, onclick }, icon(name));

const DOUBLE_TAP = 350; // ms

/** A handler that takes a double click or a double tap as one. */
export function once(action) {
  let last = -Infinity;
  return ({ detail, timeStamp }) => {
    if (detail > 1 || timeStamp - last < DOUBLE_TAP) return;
    last = timeStamp;
    action();
  };
}

export const number = new Intl.NumberFormat("en").format;
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value) => `${Math.round(100 * value)}%`;
