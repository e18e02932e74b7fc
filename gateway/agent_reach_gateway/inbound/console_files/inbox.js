// Everything that waits for a person.

import { actionsFor, questionOf } from "./actions.js";
import { findTask, has, listTasks } from "./api.js";
import { fill, h } from "./dom.js";
import { button, empty, heading, href, joined, link, moment, muted } from "./parts.js";
import { stateBadge, taskLink, titleOf } from "./parts.js";
import { failure } from "./verdict.js";

export const INBOX_POLL_S = 30;
export const INBOX_PAGE = 20;
const MOST_SHOWN = 100;

const KINDS = [
  { title: "Approvals", filters: { state: "awaiting_approval" } },
  { title: "Questions", filters: { state: "input_required" } },
  { title: "Unsure routes", filters: { state: "awaiting_assignment" }, role: "caller" },
  { title: "Dead letters", filters: { dead_letter: "true" }, role: "caller" },
];

export const inboxKinds = () => KINDS.filter((kind) => !kind.role || has(kind.role));

export function inboxPage(view) {
  const trays = inboxKinds().map((kind) => new Tray(kind, view));
  const nothing = empty(
    "Nothing is waiting for you",
    "Approvals, questions, unsure routes and dead letters appear here by themselves. To have a ",
    "capability approved by a person, set its ",
    h("code", "approval.required"),
    ".",
  );
  nothing.hidden = true;
  const refresh = button("Refresh", "aside", { onclick: () => view.refresh() });
  fill(
    view.root,
    heading("Inbox", refresh),
    nothing,
    trays.map((tray) => tray.element),
  );
  view.poll(async () => {
    await Promise.all(trays.map((tray) => tray.load()));
    nothing.hidden = trays.some((tray) => !tray.element.hidden);
    return INBOX_POLL_S;
  });
}

/** Entries are added at the end and closed in place, which keeps what a person has typed. */
class Tray {
  #open = new Map();
  #limit = INBOX_PAGE;

  constructor(kind, view) {
    this.kind = kind;
    this.number = h("span.number");
    this.list = h("div.live");
    const onclick = () => {
      if (this.#limit >= MOST_SHOWN) location.hash = href("tasks", null, kind.filters);
      this.#limit += INBOX_PAGE;
      view.refresh();
    };
    this.more = button("Show older", "", { onclick });
    this.element = h(
      "section.tray",
      { hidden: true },
      h("h2", kind.title, this.number),
      this.list,
      this.more,
    );
  }

  async load() {
    const { items, next } = await listTasks(this.kind.filters, this.#limit);
    const unseen = items.filter((task) => !this.#open.has(questionOf(task)));
    // A list has no payloads, and a dead letter's is on its page.
    const read = (task) =>
      task.dead_letter ? task : findTask(task.task_id, { include: "envelope" });
    const whole = await Promise.all(unseen.map(read));

    const listed = new Set(items.map(questionOf));
    for (const [key, entry] of this.#open) {
      // One that newer entries have pushed off the page may still be waiting.
      const pushedOff = next && entry.createdAt <= items.at(-1)?.created_at;
      if (listed.has(key) || (pushedOff && this.#open.size < MOST_SHOWN)) continue;
      entry.close(pushedOff ? "Newer ones have taken its place" : "No longer waiting");
      this.#open.delete(key);
    }
    whole.forEach(
      (task, at) => task && questionOf(task) === questionOf(unseen[at]) && this.#add(task),
    );
    [...this.list.querySelectorAll(".closed")].slice(0, -INBOX_PAGE).forEach((old) => old.remove());
    this.more.hidden = !next;
    this.element.hidden = !next && !this.list.children.length;
    this.#count();
  }

  #count() {
    const open = this.list.querySelectorAll("article:not(.closed)").length;
    fill(this.number, `${open}${this.more.hidden ? "" : "+"}`);
  }

  #add(task) {
    const done = (words, receipt) => {
      close(words, receipt.task_id).focus();
      this.#count();
    };
    const about = [
      `from ${task.source}`,
      task.agent && `at ${task.agent}`,
      moment(task.created_at),
    ];
    const article = h(
      "article.card",
      { "aria-label": task.task_id },
      h(
        "div.heading",
        h("h3", link(href("tasks", task.task_id), titleOf(task))),
        task.final && stateBadge(task),
        muted(joined(about, " · ")),
      ),
      task.dead_letter
        ? h("div.columns", h("div.stack", failure(task)), actionsFor(task, done))
        : actionsFor(task, done),
    );
    function close(words, id) {
      const said = h(
        "p",
        { tabindex: -1 },
        h("strong", words),
        muted(` · ${titleOf(task)} · `),
        taskLink(id ?? task.task_id),
      );
      if (article.classList.contains("closed") && !id) return said;
      // Unless the reader closed it, it keeps its height: no other button may slide under a click.
      article.style.minHeight = id ? "" : `${article.offsetHeight}px`;
      article.classList.add("closed");
      fill(article, said);
      return said;
    }
    this.#open.set(questionOf(task), { close, createdAt: task.created_at });
    this.list.append(article);
  }
}
