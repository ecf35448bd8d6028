// One taught search's marks. The server's are the truth; an answer shows at once, and is saved in its turn.

import { get, post } from "../lib/api.js";
import { lose, reconcile } from "./unsaved.js";

const MARKS = ["confirmed", "rejected", "skipped"];

// Shared by all searches, so that one that is opened again waits for the answers still on their way.
let queue = Promise.resolve();
let unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

export class TaughtSearch {
  #saved = new Map();
  #pending = [];
  #outside = new Set(); // answered images that the filters leave out
  auditLeft = null;
  revision = null;

  /** `elsewhere(count)` is called when so many marks turn out to have been changed by someone else. */
  constructor(name, filters, elsewhere) {
    Object.assign(this, { name, filters, elsewhere });
  }

  get saving() {
    return this.#pending.length > 0;
  }

  /** "confirmed", "rejected", "skipped" or "none". */
  markOf(id) {
    return this.#pending.findLast((step) => step.ids.includes(id))?.mark ?? this.#saved.get(id) ?? "none";
  }

  /** Of the images that pass the filters, as the lists and the exports are. */
  count(mark) {
    return this.#marked(mark).filter((id) => !this.#outside.has(id)).length;
  }

  get hasRelevant() {
    return this.#marked("confirmed").length > 0;
  }

  #marked(mark) {
    const ids = new Set([...this.#saved.keys(), ...this.#pending.flatMap((step) => step.ids)]);
    return [...ids].filter((id) => this.markOf(id) === mark);
  }

  read(options = { count: 0, questions: 0 }) {
    return this.#inTurn(() => get("/lesson", { name: this.name, ...this.filters, ...options }));
  }

  /** For images that all bear one mark. Gives the new state, or null if the answer was lost. */
  async mark(ids, mark, round) {
    const step = { ids, mark, round, was: this.markOf(ids[0]) };
    this.#pending.push(step);
    try {
      return await this.#change(() => this.#send(step));
    } catch (error) {
      const was = this.#saved.get(ids[0]) ?? "none";
      lose(this.name, ids, mark, was, error.message);
      return null;
    } finally {
      this.#pending.splice(this.#pending.indexOf(step), 1);
    }
  }

  /** The step is the last that this page knows of. If another has come since, the server refuses. */
  async undo() {
    let undone;
    const state = await this.#change(() => this.#post("undo", { revision: (undone = this.revision) }));
    return { ...state, undone };
  }

  act(action, body) {
    return this.#change(() => this.#post(action, body));
  }

  /** A reply can be cut after the answer was saved, and sending it again does no harm. */
  #send(step) {
    return this.#post("answers", step).catch(async (error) => {
      if (error.status) throw error;
      const state = await this.#post("answers", step);
      return { ...state, changed: step.ids.filter((id) => ![...state.kept, ...state.gone].includes(id)) };
    });
  }

  #post(action, body) {
    return post(`/lesson/${action}`, { name: this.name }, body);
  }

  #change(request) {
    unsaved++;
    return this.#inTurn(request).finally(() => unsaved--);
  }

  #inTurn(request) {
    const answered = queue.then(request).then((state) => {
      const [before, own] = [this.#saved, new Set(state.changed)];
      this.#saved = new Map(MARKS.flatMap((mark) => state[mark].map((id) => [id, mark])));
      const ids = [...new Set([...before.keys(), ...this.#saved.keys()])];
      const foreign = ids.filter((id) => !own.has(id) && before.get(id) !== this.#saved.get(id));
      if (this.revision && foreign.length) this.elsewhere(foreign.length);
      Object.assign(this, { auditLeft: state.audit_left, revision: state.revision });
      if (state.outside) this.#outside = new Set(state.outside);
      reconcile(state);
      return state;
    });
    queue = answered.catch(() => {});
    return answered;
  }
}
