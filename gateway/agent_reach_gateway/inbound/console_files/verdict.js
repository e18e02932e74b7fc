// Where a task stands or stopped, and why, in words.

import { h } from "./dom.js";
import {
  agentLink,
  count,
  facts,
  href,
  link,
  nameOfState,
  textBlock,
  titleOf,
  toneOf,
  took,
} from "./parts.js";
import { unreadiness } from "./registry.js";

const EFFECTS = {
  none: "None: no agent acted",
  unknown: "Unknown: an agent may have acted",
  applied: "Applied: an agent acted",
};

const wentWrong = (task) => task.state !== "succeeded" && task.state !== "cancelled";

/** `tasks` maps ids to the receipts of `task` and its descendants. */
export function verdict(task, tasks, agents) {
  const cause = deepestCause(task, tasks);
  const below = cause !== task && [
    h(
      "h3",
      cause.final ? "Further down, it stopped at " : "Further down, it is at ",
      link(href("tasks", cause.task_id), titleOf(cause)),
    ),
    h("p", standing(cause)),
    details(cause, agents),
  ];
  return h(
    `section.verdict.${toneOf(task)}`,
    h("h2", standing(task)),
    below && !task.dead_letter ? errorLine(task) : details(task, agents),
    below,
  );
}

function deepestCause(task, tasks) {
  const succeeded = task.state === "succeeded";
  const children = (succeeded ? task.follow_ups : task.children)
    .map((id) => tasks.get(id))
    .filter(Boolean);
  const causes = children.map((child) => deepestCause(child, tasks));
  if (!task.final) return causes.findLast((each) => !each.final) ?? task;
  // A cancelled child is where the work was when its parent gave up.
  const cutShort = succeeded ? undefined : causes.findLast((each) => each.state === "cancelled");
  return causes.findLast(wentWrong) ?? cutShort ?? task;
}

function standing(task) {
  const at = task.agent && [" at ", agentLink(task.agent)];
  const tries = task.attempts.length > 1 && ` and ${count(task.attempts.length, "attempt")}`;
  if (task.final) return [nameOfState(task), at, ` after ${took(task)}`, tries];
  if (task.state === "pending")
    return ["Waiting to be delivered", task.agent && [" to ", agentLink(task.agent)]];
  return [nameOfState(task), at];
}

function details(task, agents) {
  const stuck = task.state === "pending" || (task.final && wentWrong(task));
  const offers = (agent) => agent.capabilities.some((id) => id.split("@")[0] === task.capability);
  const wanted = (agent) => (task.agent ? agent.name === task.agent : offers(agent));
  const down = stuck ? agents.filter((agent) => !agent.ready && wanted(agent)).slice(0, 3) : [];
  return [
    failure(task),
    down.map((agent) => h("p", agentLink(agent.name), " is not ready now. ", unreadiness(agent))),
  ];
}

const errorLine = ({ error }) => error && h("p", h("code.strong", error.code), " ", error.message);

export function failure(task) {
  const { error, callback } = task;
  const reason = task.state !== "succeeded" && task.attempts.at(-1)?.reason;
  return [
    errorLine(task),
    facts({
      "Last attempt": !error?.message.includes(reason) && reason,
      "Agent's status": error?.upstream_status > 299 && error.upstream_status,
      Effect: error && EFFECTS[task.effect],
      "Callback failed": callback?.state === "failed" && (callback.error ?? "No reason was given"),
    }),
    error?.upstream_body && textBlock("The agent's own error", error.upstream_body),
  ];
}
