// Finding tasks. The address holds the filters, so a search can be passed on. It never polls.

import { findTask, has, listTasks } from "./api.js";
import { fill, h } from "./dom.js";
import {
  STATES,
  button,
  card,
  empty,
  field,
  form,
  heading,
  href,
  link,
  option,
  taskTable,
} from "./parts.js";

const PAGE = 50;
const TASK_ID = /^[a-z0-9][-.a-z0-9]*$/;
const IDS = ["trace_id", "idempotency_key", "session_id"];
const TEXT_FILTERS = {
  agent: "Agent",
  capability: "Capability",
  source: "From",
  code: "Error code",
};
const PERIODS = {
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
};

export function searchPage(view) {
  const results = h("div.live", { "aria-live": "polite" });
  fill(view.root, heading("Tasks"), card(null, filterForm(view)), results);
  view.poll(async () => {
    const { id, ...filters } = view.query;
    if (results.children.length) return;
    if (id) {
      if (TASK_ID.test(id) && (await findTask(id))) {
        if (!view.left) location.replace(href("tasks", id));
        return;
      }
      const found = await Promise.all(IDS.map((name) => listTasks({ ...filters, [name]: id }, 1)));
      filters[IDS[found.findIndex((page) => page.items.length)] ?? IDS[0]] = id;
    }
    await showPage(results, filters);
  });
}

async function showPage(results, filters, cursor) {
  const { items, next } = await listTasks(filters, PAGE, cursor);
  async function older() {
    await showPage(results, filters, next);
    results.querySelector("a, button")?.focus();
  }
  fill(
    results,
    items.length ? card(null, taskTable(items)) : !next && nothing(filters),
    next && form(older, button("Older tasks")),
  );
}

function nothing(filters) {
  const whose = !has("admin") && " You see only your own tasks.";
  if (Object.keys(filters).length) {
    const clear = link(href("tasks"), "Clear the filters");
    return empty(
      "No task matches",
      "Names must match exactly, and old tasks are deleted.",
      whose,
      " ",
      clear,
      ".",
    );
  }
  const [page, words] = has("caller")
    ? ["playground", "Send one from the playground"]
    : ["inbox", "See what waits in your inbox"];
  return empty("No tasks yet", link(href(page), words), ".", whose);
}

function filterForm(view) {
  const { query } = view;
  const select = (name, any, choices, chosen) =>
    h(
      "select",
      { name },
      option("", any),
      Object.entries(choices).map(([value, text]) => option(value, text, value === chosen)),
    );
  const states = Object.fromEntries(Object.entries(STATES).map(([state, [name]]) => [state, name]));
  const id = query.id ?? IDS.map((name) => query[name]).find(Boolean);
  function search({ state, ...others }) {
    const address = href("tasks", null, {
      ...others,
      ...(state === "dead" ? { dead_letter: "true" } : { state }),
    });
    if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = address;
  }
  return form(
    search,
    h(
      "div.find",
      field(
        "Task id, trace id, idempotency key or session id",
        h("input", { name: "id", type: "search", value: id, "data-start": true }),
      ),
      button("Search", "primary"),
    ),
    h(
      "div.filters",
      field(
        "State",
        select(
          "state",
          "Any",
          { ...states, dead: "Dead letter" },
          query.dead_letter ? "dead" : query.state,
        ),
      ),
      Object.entries(TEXT_FILTERS).map(([name, label]) =>
        field(label, h("input", { name, value: query[name], autocapitalize: "none" })),
      ),
      field("Accepted", select("since", "Any time", PERIODS, query.since)),
    ),
  );
}
