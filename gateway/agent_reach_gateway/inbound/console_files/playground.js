// Where a request would go and why, and then sending it.

import { items, me, post } from "./api.js";
import { fill, h } from "./dom.js";
import { withTyped } from "./json.js";
import {
  agentLink,
  badge,
  button,
  capabilityLink,
  card,
  empty,
  field,
  form,
  heading,
  href,
} from "./parts.js";
import { jsonBlock, option, score, table } from "./parts.js";
import { noAgents, versionedId } from "./registry.js";

const SEMANTIC = "router://semantic";
const DECISIONS = {
  routed: ["good", "Routed"],
  unsure: ["wait", "Unsure"],
  no_match: ["bad", "No match"],
};

/** What was last tried, for coming back from a task's page. */
let draft = {};

export function playgroundPage(view) {
  const body = h("div.live");
  fill(view.root, heading("Playground"), body);
  view.poll(async () => {
    if (body.children.length) return;
    const [agents, capabilities] = await Promise.all([items("agents"), items("capabilities")]);
    fill(body, agents.length ? workbench(view, targetsOf(agents, capabilities)) : noAgents());
  });
}

function targetsOf(agents, capabilities) {
  const schemaOf = (id) => capabilities.find((each) => versionedId(each) === id)?.input_schema;
  const named = (group, scheme, id) => ({
    group,
    label: id,
    target: `router://${scheme}/${id}`,
    schema: schemaOf(id),
  });
  const direct = ({ name, capabilities: offers }) =>
    offers.map((id) => ({
      group: "One agent",
      label: `${name}: ${id}`,
      target: `agent://${name}`,
      capability: id,
      schema: schemaOf(id),
    }));
  return [
    { group: "By meaning", label: "Whatever fits the request", target: SEMANTIC },
    ...capabilities.map((each) => named("A capability", "capability", versionedId(each))),
    ...agents.flatMap(direct),
    ...capabilities
      .filter((each) => each.agents.length > 1)
      .map((each) => named("Every agent of", "broadcast", versionedId(each))),
  ];
}

function workbench(view, targets) {
  const start = targets.find((each) =>
    view.query.target ? each.target === view.query.target : each.label === draft.label,
  );
  const group = (label) =>
    h(
      "optgroup",
      { label },
      targets.map((each, at) => each.group === label && option(at, each.label, each === start)),
    );
  const choice = h(
    "select",
    { name: "choice", onchange },
    [...new Set(targets.map((each) => each.group))].map(group),
  );
  const query = h("input", { name: "query", value: draft.query, maxlength: 4096 });
  const schema = h("div.live");
  const routing = h("div.stack", { "aria-live": "polite" });

  function onchange() {
    const chosen = targets[choice.value];
    query.required = chosen.target === SEMANTIC;
    fill(
      schema,
      (chosen.schema ?? "null") !== "null" &&
        card("Input schema", jsonBlock("Input schema", chosen.schema)),
    );
    fill(
      routing,
      empty(
        "Nothing explained yet",
        "Explain route shows the scores. It stores and sends nothing.",
      ),
    );
  }

  async function submit({ choice, payload, ...fields }, pressed) {
    const { target, capability, label } = targets[choice];
    draft = { label, payload, ...fields };
    const envelope = { target, capability, ...fields };
    const body = payload ? withTyped(envelope, "payload", payload) : envelope;
    if (pressed !== "Send task") return fill(routing, explanation(await post("route", body)));
    const receipt = await post("tasks", body);
    if (!view.left) location.hash = href("tasks", receipt.task_id);
  }

  const request = form(
    submit,
    field("Send to", choice),
    field("Request in words", query),
    field(
      "Payload",
      h("textarea.code", { name: "payload", rows: 8, spellcheck: "false" }, draft.payload),
      "JSON, sent exactly as typed. Optional.",
    ),
    me.auth === "none" &&
      field("Source", h("input", { name: "source", value: draft.source, placeholder: me.source })),
    h("div.buttons", button("Explain route", "primary"), button("Send task")),
  );
  onchange();
  return h(
    "div.columns",
    card("Request", request),
    h("div.live", card("Routing", routing), schema),
  );
}

function explanation({ decision, capability, agent, reason, candidates, excluded }) {
  const offer = {
    Capability: (each) => capabilityLink(each.capability),
    Agent: (each) => agentLink(each.agent),
  };
  return [
    h(
      "p",
      badge(...(DECISIONS[decision] ?? ["idle", decision])),
      capability && [" to ", h("strong", capability)],
      agent && ` at ${agent}`,
    ),
    h("p.muted", reason),
    candidates.length > 0 && table({ ...offer, Score: (each) => score(each.score) }, candidates),
    excluded.length > 0 && [
      h("h3", "Ruled out"),
      table({ ...offer, Because: (each) => each.reason }, excluded),
    ],
  ];
}
