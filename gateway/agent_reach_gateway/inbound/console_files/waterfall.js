// A task's attempts, waits and children on one time axis.

import { h } from "./dom.js";
import { count, duration, endOf, href, link, nameOfState, titleOf, toneOf } from "./parts.js";

const OUTCOMES = {
  answered: ["Answered", "good"],
  not_delivered: ["Not delivered", "idle"],
  outcome_unknown: ["Outcome unknown", "bad"],
};

export function waterfall(root, tasks) {
  const rows = rowsOf(root, tasks, 0);
  const timed = rows.filter((row) => row.start);
  const start = Math.min(...timed.map((row) => row.start));
  const span = Math.max(...timed.map((row) => row.end - start), 1);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / span}%`;
  const draw = (row) =>
    h(
      `li.${row.tone}.${row.kind}`,
      h(
        "div.what",
        { style: { paddingLeft: `${row.depth * 0.9}rem` } },
        row.label,
        row.note && h("span.sub", row.note),
      ),
      h("div.how", row.outcome),
      h(
        "div.lane",
        row.start &&
          h("span.bar", {
            style: { left: percent(row.start - start), width: percent(row.end - row.start) },
          }),
      ),
      h("div.figure", row.start && duration(row.end - row.start)),
    );
  const axis = h(
    "div.lane",
    h("span", "0"),
    h("span", duration(span / 2)),
    h("span", duration(span)),
  );
  return h("ol.waterfall", h("li.axis", { "aria-hidden": "true" }, axis), rows.map(draw));
}

function rowsOf(task, tasks, depth) {
  const attempts = task.attempts.map((attempt) => attemptRow(task, attempt));
  const own = [...attempts, ...waitRows(task)].map((row) => [
    { ...row, kind: "step", depth: depth + 1 },
  ]);
  const children = task.children.map((id) => tasks.get(id)).filter(Boolean);
  const below = [...own, ...children.map((child) => rowsOf(child, tasks, depth + 1))];
  const missing = task.children.length - children.length;
  const parent = tasks.get(task.parent_id);
  const role =
    parent?.compensation === task.task_id
      ? "compensation"
      : parent?.follow_ups.includes(task.task_id) && "follow-up";
  return [
    {
      kind: "whole",
      depth,
      label: depth ? link(href("tasks", task.task_id), titleOf(task)) : titleOf(task),
      note: [role, task.error?.code].filter(Boolean).join(" · "),
      outcome: nameOfState(task),
      tone: toneOf(task),
      start: Date.parse(task.created_at),
      end: endOf(task.finished_at),
    },
    ...below.sort(([one], [other]) => one.start - other.start).flat(),
    ...(missing
      ? [
          {
            kind: "step",
            tone: "idle",
            depth: depth + 1,
            label: `${count(missing, "more task")}, not shown`,
          },
        ]
      : []),
  ];
}

function attemptRow(task, attempt) {
  const saidNo =
    attempt === task.attempts.at(-1) &&
    attempt.outcome === "answered" &&
    task.error?.code === "agent_error";
  const open = task.final ? ["Abandoned", "idle"] : ["At work", "busy"];
  const [outcome, tone] = saidNo
    ? ["Reported failure", "bad"]
    : (OUTCOMES[attempt.outcome] ?? open);
  return {
    label: `Attempt ${attempt.attempt} · ${attempt.agent}`,
    note: attempt.reason,
    outcome,
    tone,
    start: Date.parse(attempt.started_at),
    end: endOf(attempt.ended_at ?? task.finished_at),
  };
}

/** A receipt says when each wait ended. It began when the attempt or decision before it did. */
function waitRows(task) {
  const rows = task.decisions.map((decision, at) => {
    const attempt = task.attempts.findLast((each) => each.turn === decision.turn);
    return {
      label: `Waited for ${decision.by}`,
      outcome: { approved: "Approved", rejected: "Rejected" }[decision.decision] ?? "Answered",
      tone: "wait",
      start: Date.parse(attempt?.ended_at ?? task.decisions[at - 1]?.at ?? task.created_at),
      end: Date.parse(decision.at),
    };
  });
  if (task.awaiting) {
    const start = Date.parse(task.awaiting.asked_at);
    rows.push({
      label: `Waiting for ${task.awaiting.kind}`,
      outcome: "Waiting",
      tone: "wait",
      start,
      end: Date.now(),
    });
  }
  return rows;
}
