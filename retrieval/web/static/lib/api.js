// Calls to the JSON API, and the bar that shows when one is under way.

const UNNOTICED = 250; // ms
let running = 0;
let timer;

function count(change) {
  running += change;
  document.body.classList.toggle("busy", running > 0);
  if (running) timer ??= setTimeout(() => document.body.classList.add("slow"), UNNOTICED);
  else {
    timer = clearTimeout(timer);
    document.body.classList.remove("slow");
  }
}

/** A path with a query string. Arrays repeat their key, and null is left out. */
export function address(path, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const item of [value].flat()) if (item != null) query.append(name, item);
  }
  return query.size ? `${path}?${query}` : path;
}

/** An error has a `status` only if the server refused. Without one, the request may have been carried out. */
async function call(path, query, options, read = (response) => response.status === 204 || response.json()) {
  count(1);
  try {
    const response = await fetch(address(`/api${path}`, query), options).catch(() => {
      throw new Error("The server does not answer. Is retrieval serve still running?");
    });
    if (response.ok) {
      const answer = await Promise.resolve(read(response)).catch(() => {
        throw new Error("The server’s reply was cut short.");
      });
      dispatchEvent(new Event("serverup"));
      return answer;
    }
    const answer = await response.json().catch(() => null);
    const message = answer?.error ?? `The server failed (${response.status}). Its terminal may say why.`;
    throw Object.assign(new Error(message), { status: response.status });
  } finally {
    count(-1);
  }
}

/** Unlike a link, it can tell when the server refuses. */
export function download(path, query) {
  return call(path, query, {}, async (response) => {
    const link = document.createElement("a");
    link.download = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    link.href = URL.createObjectURL(await response.blob());
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}

export const get = (path, query) => call(path, query);
export const remove = (path, query) => call(path, query, { method: "DELETE" });
export const upload = (file) => call("/uploads", {}, { method: "POST", body: file });
export const post = (path, query, body = {}) =>
  call(path, query, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
