// What a person can do about a task. The gateway decides; this only hides what it would refuse.

import { has, items, me, post, taskPath } from "./api.js";
import { documentsOf } from "./documents.js";
import { h } from "./dom.js";
import { withTyped } from "./json.js";
import {
  button,
  facts,
  field,
  form,
  jsonBlock,
  moment,
  option,
  outsideLink,
  score,
} from "./parts.js";
import { versionedId } from "./registry.js";

const note = (text) => h("p.muted", text);
const buttons = (...children) => h("div.buttons", children);
const act = (task, action, body) => post(`${taskPath(task.task_id)}/${action}`, body);

/** A mere caller sees only its own chains. Agents and approvers see others' tasks too. */
function owns(task) {
  if (has("admin")) return true;
  return has("caller") && (task.source === me.source || me.roles.length === 1);
}

/** Changes whenever `actionsFor` would give something else. */
export const questionOf = (task) =>
  [task.task_id, task.state, task.turn, task.dead_letter && task.updated_at].join(" ");

/** `done(words, receipt)` is called after an action. Null if nobody is wanted. */
export function actionsFor(task, done) {
  const asked = (...children) => h("div.columns.asked", h("div.stack", children), evidence(task));
  if (task.state === "awaiting_approval") return asked(question(task), approval(task, done));
  if (task.state === "input_required") return asked(question(task), input(task, done));
  if (task.state === "awaiting_assignment") return asked(assignment(task, done));
  return task.dead_letter ? deadLetter(task, done) : null;
}

function evidence({ envelope }) {
  return h(
    "div.stack",
    h("h4", "Payload"),
    jsonBlock("Payload", envelope.payload),
    documentsOf(envelope),
  );
}

export function cancellation(task, done) {
  if (task.final || task.state === "compensating" || !owns(task)) return null;
  async function cancel() {
    if (confirm("Cancel this task and all that it delegated?")) {
      done("Cancelled", await act(task, "cancel"));
    }
  }
  return form(cancel, button("Cancel task", "danger"));
}

function question({ awaiting, envelope }) {
  return [
    h("p.question", awaiting.summary ?? `This task needs ${awaiting.kind} before it goes on.`),
    facts({
      Request: envelope.query,
      "Asked by": awaiting.asked_by,
      Link: awaiting.link && outsideLink(awaiting.link),
      Expires: moment(awaiting.expires_at),
      Notification: awaiting.notification?.error,
    }),
  ];
}

function approval(task, done) {
  const named = task.awaiting.approvers;
  if (me.auth !== "none") {
    if (task.source === me.source) return note("You asked for this, so someone else must decide.");
    if (named.length && !named.includes(me.source)) {
      return note(`Only these may decide: ${named.join(", ")}.`);
    }
    if (!has("approver")) return note("Someone with the approver role must decide.");
  }
  async function decide({ comment }, pressed) {
    const [action, words] =
      pressed === "Approve" ? ["approve", "Approved"] : ["reject", "Rejected"];
    done(words, await act(task, action, { comment, turn: task.turn }));
  }
  // Not a single-line input, where Enter would approve.
  const comment = h("textarea", { name: "comment", rows: 1, maxlength: 1000 });
  return form(
    decide,
    field("Comment (optional)", comment),
    buttons(button("Approve", "primary"), button("Reject", "danger")),
  );
}

function input(task, done) {
  if (!owns(task) && !has("approver")) return note("Its caller or an approver must answer.");
  async function answer({ input = "" }, pressed) {
    const typed = pressed === "Send as JSON" ? input : JSON.stringify(input);
    done("Answered", await act(task, "input", withTyped({ turn: task.turn }, "input", typed)));
  }
  return form(
    answer,
    field("Your answer", h("textarea", { name: "input", rows: 2, required: true })),
    buttons(button("Send as text", "primary"), button("Send as JSON")),
  );
}

function assignment(task, done) {
  const query = h("p.question", task.envelope.query);
  if (!owns(task)) return [query, note("Its caller or an admin must assign it.")];
  const other = h("select", { name: "other", onchange: clearChoice }, option("", "Choose…"));
  items("capabilities").then(
    (all) => other.append(...all.map(versionedId).map((id) => option(id, id))),
    () => other.replaceChildren(option("", "The list failed to load; reload the page")),
  );
  const choice = ({ capability, score: value }) =>
    h(
      "label.choice",
      h("input", {
        type: "radio",
        name: "near",
        value: capability,
        onchange: () => (other.value = ""),
      }),
      h("span", capability),
      score(value),
    );
  const near = h("fieldset", h("legend", "Nearest capabilities"), task.candidates.map(choice));
  function clearChoice() {
    near.querySelectorAll("input").forEach((radio) => (radio.checked = false));
  }
  async function assign({ near, other }) {
    const capability = near ?? other;
    if (!capability) throw new Error("Choose a capability first.");
    done(`Assigned to ${capability}`, await act(task, "assign", { capability }));
  }
  return [
    query,
    form(assign, near, field("Or another", other), buttons(button("Assign", "primary"))),
  ];
}

function deadLetter(task, done) {
  if (!has("admin")) return note("An admin can replay or discard it.");
  const acted = task.effect === "applied" ? "has acted" : "may have acted";
  const force =
    task.effect !== "none" &&
    h(
      "label.choice",
      h("input", { type: "checkbox", name: "force", required: true }),
      h("span", `The agent ${acted}. I have checked that doing it again is safe.`),
    );
  async function settle(values, pressed) {
    if (pressed === "Discard") return done("Discarded", await act(task, "discard"));
    if (pressed === "Replay") {
      return done("Replayed", await act(task, "replay", { force: Boolean(values.force) }));
    }
    done("Callback sent again", await act(task, "replay", { callback_only: true }));
  }
  const lostCallback = task.callback?.state === "failed";
  return form(
    settle,
    force,
    buttons(
      lostCallback && button("Repeat the callback", "primary", { formnovalidate: true }),
      button("Replay", lostCallback ? "" : "primary"),
      button("Discard", "danger", { formnovalidate: true }),
    ),
  );
}
