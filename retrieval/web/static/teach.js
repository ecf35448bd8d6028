// Teaching: the best results above, the next questions below.

import { AnswerGrid } from "./answering.js";
import { address } from "./api.js";
import { counted, el, fill, icon, iconButton, number } from "./dom.js";
import { handleKey, showKeys } from "./keys.js";
import { complain, emptyState, tell } from "./notices.js";
import { Session } from "./session.js";
import { Tally, askToAudit, offerExports } from "./tally.js";
import { pager, sourceOf } from "./tiles.js";

const PAGE = 32;
const MOST = 10000;
const LISTS = { best: "Best results", confirmed: "Relevant", rejected: "Not relevant", skipped: "Skipped" };

/** As many as fit in one row, so that "the rest" never includes a picture that is out of sight. */
const questionCount = () => Math.min(8, Math.max(3, Math.floor(innerWidth / 145)));

export async function teachView({ query, signal }) {
  const room = new Room(query, signal);
  await room.nextRound();
  addEventListener("keydown", (event) => handleKey(event, room), { signal });
  return {
    title: room.session.name,
    content: room.node,
    more: room.pager.more,
    shown: () => room.questions.enter(true),
  };
}

class Room {
  #rounds = []; // the questions of earlier rounds, to which undoing goes back
  #turning = false; // a round is on its way, and keys would answer for pictures not yet seen
  #stale = false; // the results keep their order while the user labels them
  #exhausted = false;
  #start = 0; // the rank of the first result shown

  constructor(query, signal) {
    this.like = query.get("like");
    this.list = Object.hasOwn(LISTS, query.get("list")) ? query.get("list") : "best";
    this.session = new Session(query.get("name"));
    const answer = this.answer.bind(this);
    this.results = new AnswerGrid("div.results", this.session, answer, this.acceptUpTo.bind(this));
    this.questions = new AnswerGrid("div.questions", this.session, answer);
    this.tally = new Tally(this.session, () => this.#placeMarkers());
    this.pager = pager(() => this.#extend(), signal, "0px");
    this.#build();
  }

  #build() {
    const { name } = this.session;
    const button = (picture, words, key, onclick) =>
      el("button", { onclick, "aria-label": words }, icon(picture), el("span", {}, words), key && el("kbd", {}, key));
    const tab = ([list, words]) =>
      el(
        "a",
        {
          href: address("/teach", { name, like: this.like, list: list === "best" ? null : list }),
          "aria-current": list === this.list && "page",
        },
        words,
        list !== "best" && (this.counts[list] = el("span.count")),
      );
    Object.assign(this, {
      counts: {},
      prompt: el("h2"),
      saved: el("span.saved"),
      empty: el("div"),
      line: el("p.cutoff"),
    });
    this.folded = el("a.folded", { href: address("/teach", { name, list: "confirmed" }) });
    this.again = button("again", "Rank again", "R", () => this.rerank());
    this.estimate = button("search", "Estimate the count", null, () => askToAudit((clicks) => this.#audit(clicks)));
    this.rest = [
      button("yes", "Rest relevant", "A", () => this.answerRest("confirmed")),
      button("no", "Rest not relevant", "Enter", () => this.answerRest("rejected")),
      button("skip", "Skip rest", null, () => this.answerRest("skipped")),
    ];
    const exporting = button("download", "Export", null, () => offerExports(name));
    const undo = button("undo", "Undo", "U", () => this.undo());
    this.node = el(
      "div.teach",
      {},
      el(
        "section.page",
        { "aria-label": "Results" },
        el("header.heading", {}, el("h1", {}, name), this.tally.node, el("div.field", {}, this.estimate, exporting)),
        el("nav.tabs", { "aria-label": "Lists" }, Object.entries(LISTS).map(tab)),
        this.results.node,
        this.empty,
        this.pager.end,
      ),
      el(
        "section.dock",
        { "aria-label": "Questions" },
        el(
          "header",
          {},
          this.prompt,
          this.saved,
          el("div.field", {}, this.again, undo, this.rest, iconButton("keys", "Keys (?)", showKeys)),
        ),
        this.questions.node,
      ),
    );
  }

  answer(grid, hit, mark, byKey = false) {
    if (this.#turning) return;
    this.#save([hit], mark, grid);
    const after = (other) => grid.hits.indexOf(other) > grid.hits.indexOf(hit);
    const next =
      grid === this.questions ? (grid.unanswered.find(after) ?? grid.unanswered[0]) : byKey && grid.hits.find(after);
    grid.focus((mark !== "none" && next) || hit, !byKey && grid === this.results);
  }

  answerRest(mark) {
    if (!this.#turning) this.#save(this.questions.unanswered, mark, this.questions);
  }

  async acceptUpTo(hit) {
    const { hits, unanswered } = this.results;
    const above = new Set(hits.slice(0, hits.indexOf(hit) + 1));
    const accepted = unanswered.filter((other) => above.has(other));
    if (!this.#turning && (await this.#save(accepted, "confirmed", this.results)))
      tell(`Accepted ${counted(accepted.length, "image")}.`);
  }

  async #save(hits, mark, grid) {
    if (!hits.length) return false;
    const saving = this.session.mark(
      hits.map((hit) => hit.id),
      mark,
    );
    const endsRound = !this.questions.unanswered.length;
    this.#turning = endsRound;
    this.#paint();
    try {
      await saving;
    } catch (error) {
      complain(`That answer was not saved. ${error.message}`);
      this.#turning &&= !endsRound;
      this.#paint();
      grid.focus(hits[0], true);
      return false;
    }
    this.#stale = grid === this.results;
    if (endsRound) await this.#attempt(() => this.nextRound(grid === this.results));
    else if (!this.#stale && !this.session.saving && !this.#turning) await this.#attempt(() => this.#refresh());
    else this.#paint();
    return true;
  }

  async nextRound(keepResults = false) {
    this.#turning = true;
    try {
      const round = await this.#read(PAGE);
      this.#rounds.push(this.questions.hits);
      this.questions.show(round.questions);
      if (keepResults) return;
      this.#showResults(round, PAGE);
      if (this.node.isConnected) scrollTo(0, 0);
      this.questions.enter();
      this.#count();
    } finally {
      this.#turning = false;
      this.#paint();
    }
  }

  rerank() {
    return this.#attempt(() =>
      this.questions.unanswered.length ? this.#refresh().then(() => this.#count()) : this.nextRound(),
    );
  }

  undo() {
    return this.#attempt(async () => {
      const { changed } = await this.session.change("undo");
      const undone = (hits) => hits.find((hit) => changed.includes(hit.id));
      const earlier = this.#rounds.findLastIndex(undone);
      tell(changed.length ? `Took back ${counted(changed.length, "answer")}.` : "Took back the last step.");
      if (this.#stale && undone(this.results.hits)) return this.results.focus(undone(this.results.hits));
      if (!undone(this.questions.hits)) {
        if (earlier < 0) return this.nextRound();
        this.questions.show(this.#rounds.splice(earlier)[0]);
      }
      this.questions.focus(undone(this.questions.hits));
      await this.#refresh();
      this.#count();
    });
  }

  async #audit(clicks) {
    await this.session.change("audit", { clicks });
    this.#attempt(() => this.nextRound());
  }

  async #attempt(action) {
    try {
      await action();
    } catch (error) {
      if (error.status === 409) tell(error.message);
      else complain(error.message);
    }
    this.#paint();
  }

  /** Also fetches the pictures of the questions that would come next, so that most are ready in time. */
  async #refresh() {
    const count = Math.max(PAGE, this.results.hits.length);
    const round = await this.#read(count);
    this.#showResults(round, count);
    this.upcoming = round.questions.map((hit) => el("img", { fetchpriority: "low", src: sourceOf(hit, "small") }));
  }

  #read(count, questions = questionCount()) {
    const leading = questionCount() - 1; // More of the relevant images would push the new ones out of sight.
    return this.session.read({ list: this.list, leading, count, questions, like: this.like });
  }

  /** Once the pictures are up, since counting keeps the server busy for a moment. */
  async #count() {
    await Promise.allSettled([...this.questions.node.querySelectorAll("img")].map((picture) => picture.decode()));
    setTimeout(() => this.tally.update(), 100);
  }

  async #extend() {
    if (this.#exhausted) return false;
    const count = Math.min(MOST, this.results.hits.length + 2 * PAGE);
    const { hits } = await this.#read(count, 0);
    const shown = new Set(this.results.hits.map((hit) => hit.id));
    this.results.show([...this.results.hits, ...hits.filter((hit) => !shown.has(hit.id))]);
    this.#placeMarkers();
    this.#exhausted = hits.length < count || count === MOST;
    return !this.#exhausted;
  }

  #showResults({ hits, start, text }, count) {
    const untaught = this.list === "best" && !text && !this.session.count("confirmed");
    this.results.show(untaught ? [] : hits);
    this.#stale = false;
    this.#exhausted = untaught || hits.length < count;
    this.#start = start;
    const empty = untaught
      ? emptyState(
          "teach",
          "Show it one relevant picture",
          "Answer the questions below: Y for relevant, N for not, or Enter if none is. The best results appear here after your first yes.",
        )
      : emptyState("picture", "Nothing here yet", "Images appear in this list as you answer.");
    fill(this.empty, !this.results.hits.length && empty);
    this.#placeMarkers();
    this.pager.watch();
  }

  #placeMarkers() {
    const { cutoff } = this.tally;
    this.line.remove();
    if (this.#start)
      this.results.node.prepend(fill(this.folded, el("strong", {}, `+${number(this.#start)}`), "relevant"));
    if (!cutoff || this.list !== "best") return;
    // Answers given since the last count have moved the relevant images, but never below the cut-off.
    const first = this.results.hits.findIndex((hit) => this.session.markOf(hit.id) !== "confirmed");
    this.results.tiles[Math.max(first, cutoff.rank - this.#start)]?.before(fill(this.line, cutoff.text));
  }

  #paint() {
    const { session, questions } = this;
    this.results.paint();
    questions.paint();
    for (const [mark, node] of Object.entries(this.counts)) fill(node, number(session.count(mark)));
    const checking = session.auditLeft > 0 && `Random check, ${number(session.auditLeft)} to go: are these relevant?`;
    fill(this.prompt, questions.hits.length ? checking || "Are these relevant?" : "Every image has an answer");
    fill(this.saved, session.saving ? "Saving…" : [icon("yes"), "Saved"]);
    for (const button of this.rest) button.disabled = !questions.unanswered.length;
    this.estimate.disabled = !session.count("confirmed") || !questions.hits.length;
    this.again.hidden = !this.#stale && (questions.unanswered.length > 0 || !questions.hits.length || this.#turning);
    this.node.ariaBusy = this.#turning;
  }
}
