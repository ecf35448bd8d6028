// Teaching: the best results above, the next questions below.

import { address } from "../lib/api.js";
import { counted, el, fill, icon, iconButton, number, once } from "../lib/dom.js";
import { filterButton, filterChips, filtersIn, hasFilters } from "../lib/filters.js";
import { complain, emptyState, tell } from "../lib/notices.js";
import { pager, sourceOf } from "../lib/tiles.js";
import { AnswerGrid } from "./answer_grid.js";
import { Tally, askToAudit } from "./estimate.js";
import { exportTaught } from "./export.js";
import { handleKey, showKeys } from "./keys.js";
import { TaughtSearch } from "./taught_search.js";
import { lostIn } from "./unsaved.js";

const PAGE = 32;
const MOST = 10000;
const GLANCE = 300; // ms for which new questions are on the screen before they take an answer
const PAUSE = 400; // ms without an answer, after which the counts are brought up to date
const LISTS = { best: "Best results", confirmed: "Relevant", rejected: "Not relevant", skipped: "Skipped" };

/** As many as fit in one row, so that "the rest" never includes a picture that is out of sight. */
const questionCount = () => Math.min(8, Math.max(3, Math.floor(innerWidth / 145)));

export async function teachView({ query, collection, signal }) {
  const view = new TeachView(query, collection, signal);
  await view.nextRound();
  addEventListener("keydown", (event) => handleKey(event, view), { signal });
  for (const event of ["focus", "answerschange"]) addEventListener(event, () => view.catchUp(), { signal });
  return {
    title: view.taught.name,
    content: view.node,
    more: view.pager.more,
    shown: () => view.questions.enter(true),
  };
}

class TeachView {
  #round = null; // the server's name for the questions shown
  #steps = new Map(); // by revision, where each of this page's steps was taken, so that undoing can go back there
  #turning = false; // a round is on its way, and keys would answer for pictures not yet seen
  #glancing = null; // it has only just come, and a second click or key was not meant for it
  #stale = false; // the results keep their order once the user has labelled one
  #exhausted = false;
  #start = 0; // the rank of the first result shown
  #ranked = null; // the revision that the results' order belongs to

  constructor(query, collection, signal) {
    this.like = query.get("like");
    this.list = Object.hasOwn(LISTS, query.get("list")) ? query.get("list") : "best";
    const elsewhere = (count) => tell(`${counted(count, "answer")} changed outside this view, and will stay so.`, 6000);
    this.taught = new TaughtSearch(query.get("name"), filtersIn(query), elsewhere);
    const answer = this.answer.bind(this);
    this.results = new AnswerGrid("div.results", this.taught, answer, this.acceptUpTo.bind(this));
    this.questions = new AnswerGrid("div.questions", this.taught, answer);
    this.tally = new Tally(this.taught, (revision) => {
      if (revision !== this.taught.revision && !this.taught.saving) this.catchUp();
      this.#placeMarkers();
      this.#paint();
    });
    this.pager = pager(() => this.#extend(), signal, "0px");
    this.#build(collection);
  }

  #build(collection) {
    const { name, filters } = this.taught;
    const own = this.list === "best" ? null : this.list;
    const link = (changes) => address("/teach", { name, like: this.like, list: own, ...filters, ...changes });
    const button = (picture, words, key, onclick) =>
      el("button", { onclick, "aria-label": words }, icon(picture), el("span", {}, words), key && el("kbd", {}, key));
    const tab = ([list, words]) =>
      el(
        "a",
        {
          href: link({ list: list === "best" ? null : list }),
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
      lines: [],
    });
    this.folded = el("a.folded", { href: link({ list: "confirmed" }) });
    this.again = button("again", "Rank again", "R", () => this.rerank());
    this.estimate = button("search", "Estimate the count", null, () =>
      askToAudit((clicks) => this.#audit("audit", { clicks })),
    );
    this.stop = button("no", "Stop checking", null, () => this.#attempt(() => this.#audit("audit/stop")));
    this.rest = [
      button(
        "yes",
        "Rest relevant",
        "A",
        once(() => this.answerRest("confirmed")),
      ),
      button(
        "no",
        "Rest not relevant",
        "Enter",
        once(() => this.answerRest("rejected")),
      ),
      button(
        "skip",
        "Skip rest",
        null,
        once(() => this.answerRest("skipped")),
      ),
    ];
    const exporting = button("download", "Export", null, () => this.#attempt(() => exportTaught(this.taught)));
    const undo = button(
      "undo",
      "Undo",
      "U",
      once(() => this.undo()),
    );
    const asClass = address("/", {
      ...filters,
      class: collection.taught.find((entry) => entry.name === name)?.class ?? name,
    });
    const tools = [
      filterButton(collection, filters, link),
      this.estimate,
      el("a.button", { href: asClass }, "Browse"),
      exporting,
    ];
    this.node = el(
      "div.teach",
      {},
      el(
        "section.page",
        { "aria-label": "Results" },
        el("header.heading", {}, el("h1", {}, name), this.tally.node, el("div.field", {}, tools)),
        el("div.chips", {}, filterChips(filters, link)),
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
          { onmousedown: (event) => event.preventDefault() }, // or Enter would press the button last clicked
          this.prompt,
          this.saved,
          el("div.field.steps", {}, this.stop, this.again, undo),
          el("div.field.rest", {}, this.rest, iconButton("keys", "Keys (?)", showKeys)),
        ),
        this.questions.node,
      ),
    );
  }

  get #isBlind() {
    return this.#turning || Boolean(this.#glancing);
  }

  answer(grid, hit, mark, byKey = false) {
    if (this.#isBlind) return;
    if (this.taught.markOf(hit.id) !== mark) this.#save([hit], mark, grid);
    const after = (other) => grid.hits.indexOf(other) > grid.hits.indexOf(hit);
    const next =
      grid === this.questions ? (grid.unanswered.find(after) ?? grid.unanswered[0]) : byKey && grid.hits.find(after);
    grid.focus((mark !== "none" && next) || hit, !byKey && grid === this.results);
  }

  answerRest(mark) {
    if (!this.#isBlind) this.#save(this.questions.unanswered, mark, this.questions);
  }

  async acceptUpTo(hit) {
    const { hits, unanswered } = this.results;
    const above = new Set(hits.slice(0, hits.indexOf(hit) + 1));
    const accepted = unanswered.filter((other) => above.has(other));
    const state = !this.#isBlind && (await this.#save(accepted, "confirmed", this.results));
    if (state && !state.kept.length) tell(`Accepted ${counted(state.changed.length, "image")}.`);
  }

  async #save(hits, mark, grid) {
    if (!hits.length) return null;
    const [isQuestion, round, asked] = [grid === this.questions, this.#round, this.questions.hits];
    const saving = this.taught.mark(
      hits.map((hit) => hit.id),
      mark,
      isQuestion ? round : null,
    );
    const endsRound = asked.length > 0 && !this.questions.unanswered.length;
    this.#turning = endsRound;
    this.#stale ||= !isQuestion;
    this.#paint();
    const state = await saving;
    if (state?.changed.length) this.#steps.set(state.revision, { grid, round, asked });
    if (state?.gone.length) this.#drop(state.gone);
    if (!state || (endsRound && this.questions.unanswered.length)) this.#turning &&= !endsRound;
    if (!state) return this.#paint(); // The focus stays, as the next key is meant for the next picture.
    if (endsRound && this.#turning) await this.#attempt(() => this.nextRound());
    else if (!this.taught.saving && !this.#turning) await this.#attempt(() => this.#refresh());
    this.#paint();
    return state;
  }

  /** Pictures that `retrieval index` has taken away meanwhile can take no answer. */
  #drop(ids) {
    for (const grid of [this.questions, this.results]) grid.show(grid.hits.filter((hit) => !ids.includes(hit.id)));
    tell(`The collection no longer holds ${counted(ids.length, "picture")} of these.`, 6000);
  }

  async nextRound() {
    this.#turning = true;
    try {
      const round = await this.#read(PAGE);
      this.#showQuestions(round.questions, round.round);
      if (this.#stale) return;
      this.#showResults(round, PAGE);
      if (this.node.isConnected) scrollTo(0, 0);
      this.questions.enter();
    } finally {
      this.#turning = false;
      this.#paint();
    }
  }

  /** Answers wait until the pictures are up, and so does the count, which keeps the server busy for a moment. */
  async #showQuestions(hits, round) {
    const turn = (this.#glancing = {});
    this.#round = round;
    this.questions.show(hits);
    await Promise.allSettled([...this.questions.node.querySelectorAll("img")].map((picture) => picture.decode()));
    this.tally.update(100);
    await new Promise((done) => setTimeout(done, GLANCE));
    if (turn === this.#glancing) this.#glancing = null;
    this.#paint();
  }

  /** Learns what was answered in another tab, or saved at a second try. */
  catchUp() {
    const before = this.taught.revision;
    return this.#attempt(async () => {
      if (!this.#turning && (await this.taught.read()).revision !== before) await this.#refresh();
    });
  }

  rerank() {
    this.#stale = false;
    return this.#attempt(() => (this.questions.unanswered.length ? this.#refresh() : this.nextRound()));
  }

  undo() {
    return this.#attempt(async () => {
      const { changed, undone } = await this.taught.undo();
      const { grid, round, asked } = this.#steps.get(undone) ?? {};
      const among = (hits) => hits.find((hit) => changed.includes(hit.id));
      tell(changed.length ? `Took back ${counted(changed.length, "answer")}.` : "Took back the last step.");
      if (!changed.length) return this.nextRound();
      if (grid === this.questions && round !== this.#round) this.#showQuestions(asked, round);
      (grid ?? this.questions).focus(among((grid ?? this.questions).hits));
      await this.#refresh();
    });
  }

  async #audit(action, body) {
    await this.taught.act(action, body);
    this.#attempt(() => this.nextRound());
  }

  async #attempt(action) {
    try {
      await action();
    } catch (error) {
      if (error.status === 409) await this.catchUp().then(() => tell(error.message, 5000));
      else complain(error.message);
    }
    this.#paint();
  }

  /** Also fetches the pictures of the questions that would come next, so that most are ready in time. */
  async #refresh() {
    this.tally.update(PAUSE);
    if (this.#stale) return;
    const count = Math.max(PAGE, this.results.hits.length);
    const round = await this.#read(count);
    if (!this.#stale) this.#showResults(round, count);
    this.upcoming = round.questions.map((hit) => el("img", { fetchpriority: "low", src: sourceOf(hit, "small") }));
  }

  #read(count, questions = questionCount()) {
    const leading = questionCount() - 1; // More of the relevant images would push the new ones out of sight.
    return this.taught.read({ list: this.list, leading, count, questions, like: this.like });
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

  #showResults({ hits, start, text, revision }, count) {
    const untaught = this.list === "best" && !text && !this.taught.hasRelevant;
    this.results.show(untaught ? [] : hits);
    this.#ranked = revision;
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
    for (const line of this.lines.splice(0)) line.remove();
    if (this.#start)
      this.results.node.prepend(fill(this.folded, el("strong", {}, `+${number(this.#start)}`), "relevant"));
    if (this.list !== "best" || this.#ranked !== this.taught.revision) return;
    for (const { rank, text } of this.tally.cutoffs) {
      this.lines.push(el("p.cutoff", {}, text));
      this.results.tiles[rank - this.#start]?.before(this.lines.at(-1));
    }
  }

  #paint() {
    const { taught, questions } = this;
    this.results.paint();
    questions.paint();
    for (const [mark, node] of Object.entries(this.counts)) fill(node, number(taught.count(mark)));
    const isFiltered = hasFilters(taught.filters);
    const checking =
      !isFiltered && taught.auditLeft > 0 && `Random check, ${number(taught.auditLeft)} to go`;
    const done = isFiltered ? "No image within the filters is left to ask about" : "Every image has an answer";
    fill(this.prompt, questions.hits.length ? checking || "Are these relevant?" : done);
    fill(this.saved, taught.saving ? "Saving…" : !lostIn(taught.name) && [icon("yes"), "Saved"]);
    this.tally.node.classList.toggle("outdated", !this.tally.isCurrent);
    this.stop.hidden = !checking;
    this.estimate.hidden = isFiltered || Boolean(checking);
    for (const button of this.rest) button.disabled = !questions.unanswered.length;
    this.estimate.disabled = !taught.hasRelevant || !questions.hits.length;
    this.again.hidden = !this.#stale && (questions.unanswered.length > 0 || !questions.hits.length || this.#turning);
    this.node.ariaBusy = this.#turning;
    questions.node.ariaBusy = this.#isBlind;
  }
}
