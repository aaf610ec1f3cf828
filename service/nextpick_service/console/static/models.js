// The models page: the versions, what each scored, and which is live.

import { link } from "./address.js";
import { h } from "./dom.js";
import {
  bar, confirmed, definitions, heading, hint, notify, panel, table, tag, warning,
} from "./parts.js";
import { region } from "./region.js";
import { get, post } from "./service.js";
import { change, counted, date, moment, score, share, short, span, integer } from "./words.js";

const RECHECK_MS = 2000;
const TONES = { passed: "good", forced: "warn", refused: "bad" };
const MODES = {
  hide: "With seen items hidden",
  allow: "With seen items allowed",
  live: "While live events are coming in",
};

export function models(site, params) {
  let timer;
  const page = region(async () => {
    const state = await get("models");
    clearTimeout(timer);
    if (state.serving !== state.live) {
      timer = setTimeout(() => page.node.isConnected && page.refresh(), RECHECK_MS);
    }
    const named = (name) => state.versions.find((entry) => entry.version === name);
    const chosen = named(params.get("version")) ?? named(state.live);
    return [
      heading("Models", "Each training publishes a version, and one of them is live.",
        rollBackButton(state, act)),
      h("div.stack",
        state.serving !== state.live && warning(
          `This worker answers from ${state.serving} until it has loaded the live version. ` +
          "If that does not happen soon, the service's log says why."),
        panel("Versions", versions(state, chosen, act)),
        chosen && !chosen.error && details(chosen)),
    ];
  });

  async function act(route, body) {
    const done = ({ live, notice }) => `${live} is live. ${notice ?? ""}`.trim();
    notify(await post(route, body).then(done, (error) => error.message));
    page.refresh();
  }

  page.refresh();
  return page.node;
}

function rollBackButton({ live, previous }, act) {
  async function onclick() {
    const consequence =
      `Every worker goes from ${live} back to ${previous}. Live events stay. So does the ` +
      "catalogue, unless an items file has since lost columns or most of its rows.";
    if (await confirmed("Roll back?", consequence, "Roll back")) {
      act("models/rollback", { from: live });
    }
  }
  return previous && h("button", { onclick, "data-spot": "roll back" }, "Roll back");
}

function promoteButton({ version, gate }, act) {
  async function onclick() {
    const caution = gate?.verdict === "refused" ? "The gate refused this version. " : "";
    const consequence = `${caution}Every worker will switch to ${version}.`;
    if (await confirmed("Promote this version?", consequence, "Promote")) {
      act("models/promote", { version });
    }
  }
  const label = `Promote ${version}`;
  return h("button.small", { onclick, "aria-label": label, "data-spot": label }, "Promote");
}

const verdict = (gate) => (gate ? tag(gate.verdict, TONES[gate.verdict]) : tag("not gated"));

function versions(state, chosen, act) {
  const name = ({ version }) =>
    h("a.code", {
      href: link("models", { version }),
      "aria-current": version === chosen?.version && "true",
      "data-spot": version,
    }, version);
  const status = (entry) => {
    if (entry.error) return tag("unreadable", "bad");
    return entry.live ? tag("live", "solid") : promoteButton(entry, act);
  };
  return [
    table("Versions", [...state.versions].reverse(), [
      ["Version", name],
      ["Status", status],
      ["Gate", (entry) => !entry.error && verdict(entry.gate)],
      ["NDCG@10", (entry) => score(entry.metrics?.["ndcg@10"])],
      ["Events", (entry) => integer(entry.data?.events)],
      ["Users", (entry) => integer(entry.data?.users)],
      ["Items", (entry) => integer(entry.data?.catalogue)],
      ["Published", (entry) => moment(entry.created)],
    ]),
    state.versions.filter((entry) => entry.error).map((entry) => warning(entry.error)),
    hint("Each version is scored on its own validation events. The gate compares like with like."),
  ];
}

function details({ version, data, validation, gate, trained, reindexed_from: source }) {
  const modes = Object.entries(validation.modes);
  if (validation.live_cases) modes.push(["live", validation.live]);
  return [
    h("h2.section", "Version ", h("span.code", version)),
    h("div.pair",
      panel("The gate", findings(gate)),
      panel("Training", definitions([
        ["Trained", moment(trained)],
        ...(source ? [["Reindexed from", source]] : []),
        ["Events", data.first ? `${date(data.first)} to ${date(data.last)}` : "Without times"],
        ["Validation", modes.length
          ? `${validation.split}, on ${counted(validation.events, "event")}`
          : "None: there were too few events"],
      ]))),
    h("div.pair", modes.map(([name, mode]) => panel(MODES[name], scores(mode)))),
  ];
}

function findings(gate) {
  if (!gate) return hint("It did not go through the gate, as a first version does not.");
  const { comparison: found, overlap } = gate;
  const pairs = [["Verdict", verdict(gate)]];
  if (gate.against) pairs.push(["Against", h("span.code", gate.against)]);
  if (found) {
    const both = `${score(found.candidate)} against ${score(found.live)}`;
    pairs.push(["NDCG@10", `${both}, for ${counted(found.users, "user")}`]);
    pairs.push(["Change", `${change(found.change)} (${span(found.interval)})`]);
  }
  if (typeof overlap === "number") {
    pairs.push(["Catching up", `${share(overlap)} of its items stayed among the best`]);
  }
  return [definitions(pairs), gate.reasons.map(warning), gate.accepted && hint(gate.accepted)];
}

function scores({ "ndcg@10": { rrf, ...paths }, fusion, ranker, users }) {
  const rows = Object.entries(paths).sort((a, b) => b[1] - a[1]);
  rows.unshift([h("strong", "Fused"), rrf]);
  if (ranker?.kept) rows.unshift([h("strong", "Ranked"), ranker.ranked]);
  const best = Math.max(...rows.map(([, value]) => value));
  const weights = new Map(Object.entries(fusion?.weights ?? {}));
  return [
    table("Scores", rows, [
      ["Path", ([name]) => name],
      ["NDCG@10", ([, value]) => bar(value, best, score(value))],
      ["Fusion weight", ([name]) => weights.has(name) && short(weights.get(name))],
    ]),
    hint(`For ${counted(users, "user")}. The ${ranker?.kept ? "ranked" : "fused"} list is served.`),
  ];
}
