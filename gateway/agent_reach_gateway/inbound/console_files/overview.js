// Health, and who has been calling whom.

import { findTask, has, items, listTasks } from "./api.js";
import { fill, h, live } from "./dom.js";
import { INBOX_PAGE, INBOX_POLL_S, inboxKinds } from "./inbox.js";
import { callMap } from "./map.js";
import {
  agentLink,
  card,
  count,
  empty,
  heading,
  href,
  link,
  muted,
  taskTable,
  toneOf,
} from "./parts.js";
import { noAgents, unreadiness } from "./registry.js";

const POLL_S = 10;
const SAMPLE = 100;
const NEW_PER_POLL = 25;
const REREADS_PER_POLL = 5;

/** The latest tasks. Each poll reads what is new and a few that were open, and not all again. */
class Sample {
  #tasks = new Map();

  get tasks() {
    return [...this.#tasks.values()].sort(
      (a, b) => Date.parse(b.created_at) - Date.parse(a.created_at),
    );
  }

  async update() {
    const since = this.tasks[0]?.created_at;
    const open = [...this.#tasks.values()].filter((task) => !task.final).slice(0, REREADS_PER_POLL);
    const [page, ...again] = await Promise.all([
      listTasks({ since }, since ? NEW_PER_POLL : SAMPLE),
      ...open.map((task) => findTask(task.task_id)),
    ]);
    // Those just read go to the back of the map, so that the others get their turn.
    open.forEach((task) => this.#tasks.delete(task.task_id));
    [...again, ...page.items].forEach(
      (task) => task && this.#tasks.set(task.task_id, { ...task, result: null }),
    );
    this.tasks.slice(SAMPLE).forEach((task) => this.#tasks.delete(task.task_id));
  }
}

const tile = (to, tone, label, figure, note) =>
  h(
    `a.card.tile.${tone}`,
    { href: to },
    h("span", label),
    h("strong", figure),
    h("span.sub", note),
  );

export function overviewPage(view) {
  const sample = new Sample();
  const health = live(healthTiles);
  const waiting = live(inboxTile);
  const body = live((agents, tasks) =>
    agents.length || tasks.length ? activity(agents, tasks, view.root.clientWidth) : noAgents(),
  );
  const tiles = h("div.tiles", { hidden: true }, health, waiting);
  fill(view.root, heading("Overview"), tiles, body);
  view.poll(async () => {
    const agents = await items("agents");
    try {
      await sample.update();
    } finally {
      // Health is known even while the store is away.
      tiles.hidden = !agents.length && !sample.tasks.length;
      health.show(agents, sample.tasks);
      body.show(agents, sample.tasks);
    }
    return POLL_S;
  });
  view.poll(async () => {
    const pages = await Promise.all(
      inboxKinds().map((kind) => listTasks(kind.filters, INBOX_PAGE / 2)),
    );
    waiting.show(
      pages.flatMap((page) => page.items).length,
      pages.some((page) => page.next),
    );
    return 2 * INBOX_POLL_S;
  });
}

function healthTiles(agents, tasks) {
  const total = (field) => agents.reduce((sum, agent) => sum + agent[field], 0);
  const down = agents.filter((agent) => !agent.ready).length;
  const failed = tasks.filter((task) => toneOf(task) === "bad").length;
  return [
    tile(
      href("agents"),
      down ? "bad" : "",
      "Agents ready",
      `${agents.length - down} of ${agents.length}`,
      `${down} not ready`,
    ),
    tile(
      href("tasks", null, { state: "running" }),
      "",
      "Running now",
      total("running"),
      `${total("queued")} queued`,
    ),
    tile(
      href("tasks"),
      failed ? "bad" : "",
      "Failed or timed out",
      failed,
      `of the latest ${count(tasks.length, "task")}`,
    ),
  ];
}

const inboxTile = (number, more) =>
  tile(
    href("inbox"),
    number ? "wait" : "",
    "Inbox",
    `${number}${more ? "+" : ""}`,
    "waiting for a person",
  );

function activity(agents, tasks, width) {
  const down = agents.filter((agent) => !agent.ready);
  const failures = tasks.filter((task) => toneOf(task) === "bad").slice(0, 5);
  const whose = has("admin") ? "The" : "Your";
  const first = has("caller")
    ? [link(href("playground"), "Send a task from the playground"), ", and it appears here."]
    : "You see only the calls that you make.";
  return [
    card(
      [
        "Who calls whom",
        tasks.length > 0 && muted(`${whose} latest ${count(tasks.length, "task")}`),
      ],
      callMap(tasks, agents, width) ?? empty("No calls yet", first),
    ),
    down.length > 0 &&
      card(
        ["Not ready", down.length > 5 && muted(link(href("agents"), `All ${down.length}`))],
        h(
          "dl",
          down
            .slice(0, 5)
            .map((agent) => [h("dt", agentLink(agent.name)), h("dd", unreadiness(agent))]),
        ),
      ),
    failures.length > 0 && card("Latest failures", taskTable(failures)),
  ];
}
