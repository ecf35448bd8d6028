// One lesson's marks as this page knows them. An answer shows at once, and is saved in its turn.

import { get, post } from "./api.js";

const FIELDS = { confirmed: "relevant", rejected: "irrelevant", none: "unlabel" };

// Shared by all sessions, so that a lesson opened again waits for the answers still on their way.
let queue = Promise.resolve();
let unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export class Session {
  #saved = new Map();
  #pending = [];
  auditLeft = null;

  constructor(name) {
    this.name = name;
  }

  get saving() {
    return this.#pending.length > 0;
  }

  /** "confirmed", "rejected", "skipped" or "none". */
  markOf(id) {
    return this.#pending.findLast((step) => step.ids.has(id))?.mark ?? this.#saved.get(id) ?? "none";
  }

  count(mark) {
    const ids = new Set([...this.#saved.keys(), ...this.#pending.flatMap((step) => [...step.ids])]);
    return [...ids].filter((id) => this.markOf(id) === mark).length;
  }

  read(options) {
    return this.#inTurn(() => get("/lesson", { name: this.name, ...options }));
  }

  /** If it cannot be saved, the mark disappears again and the promise is rejected. */
  async mark(ids, mark) {
    const step = { ids: new Set(ids), mark };
    const labelled = ids.filter((id) => ["confirmed", "rejected"].includes(this.markOf(id)));
    this.#pending.push(step);
    try {
      if (mark !== "skipped") return await this.change("labels", { [FIELDS[mark]]: ids });
      // A label would outrank the skip.
      const unlabelling = labelled.length && this.change("labels", { unlabel: labelled });
      await Promise.all([unlabelling, this.change("skips", { ids })]);
    } finally {
      this.#pending.splice(this.#pending.indexOf(step), 1);
    }
  }

  change(action, body) {
    unsaved++;
    return this.#inTurn(() => post(`/lesson/${action}`, { name: this.name }, body)).finally(() => unsaved--);
  }

  #inTurn(request) {
    const answered = queue.then(request).then((state) => {
      const marks = ["confirmed", "rejected", "skipped"];
      this.#saved = new Map(marks.flatMap((mark) => state[mark].map((id) => [id, mark])));
      this.auditLeft = state.audit_left;
      return state;
    });
    queue = answered.catch(() => {});
    return answered;
  }
}
