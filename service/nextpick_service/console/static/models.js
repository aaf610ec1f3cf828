// The models page: the versions, what each scored, and which is live.

import { link } from "./address.js";
import { fill, h } from "./dom.js";
import { cautions, findings, verdict } from "./gate.js";
import {
  bar, confirmed, definitions, heading, hint, notify, panel, table, tag, warning,
} from "./parts.js";
import { region } from "./region.js";
import { get, post } from "./service.js";
import { counted, date, describePath, moment, score, short, integer } from "./words.js";

const RECHECK_MS = 2000;
const MODES = {
  hide: "With seen items hidden",
  allow: "With seen items allowed",
  live: "While live events are coming in",
};

export function models(site, params) {
  let timer;
  const outcome = h("div.outcome");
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
        chosen && !chosen.error && details(chosen, state.versions)),
    ];
  });

  /** A refusal, or a notice that the catalogue changed, stays until it is dismissed. */
  async function act(route, body, refusal) {
    fill(outcome);
    try {
      const { live, notice } = await post(route, body);
      notify(`${live} is live.`);
      if (notice) report("warn", notice);
    } catch (error) {
      report("bad", h("strong", refusal), " ", error.message);
    }
    page.refresh();
  }

  function report(tone, ...text) {
    const dismiss = h("button", { onclick: () => fill(outcome) }, "Dismiss");
    fill(outcome, h(`div.alert.${tone}`, { role: "alert" }, h("span", text), dismiss));
    outcome.scrollIntoView({ block: "nearest" });
  }

  page.refresh();
  return [outcome, page.node];
}

function rollBackButton({ live, previous }, act) {
  async function onclick() {
    const consequence =
      `Every worker goes from ${live} back to ${previous}. Live events stay. So does the ` +
      "catalogue, unless an items file has since lost columns or most of its rows.";
    if (await confirmed("Roll back?", consequence, "Roll back")) {
      act("models/rollback", { from: live }, "The rollback failed.");
    }
  }
  return previous && h("button", { onclick, "data-spot": "roll back" }, "Roll back");
}

function promoteButton(entry, act) {
  const { version } = entry;
  async function onclick() {
    const consequence = [...cautions(entry), `Every worker will switch to ${version}.`].join(" ");
    if (await confirmed("Promote this version?", consequence, "Promote")) {
      act("models/promote", { version }, `Promoting ${version} failed.`);
    }
  }
  const label = `Promote ${version}`;
  return h("button.small", { onclick, "aria-label": label, "data-spot": label }, "Promote");
}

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
      ["Gate", (entry) => !entry.error && verdict(entry)],
      ["NDCG@10", (entry) => score(entry.metrics?.["ndcg@10"])],
      ["Events", (entry) => integer(entry.data?.events)],
      ["Users", (entry) => integer(entry.data?.users)],
      ["Items", (entry) => integer(entry.data?.catalogue)],
      ["Published", (entry) => moment(entry.created)],
    ], { wide: true }),
    state.versions.filter((entry) => entry.error).map((entry) => warning(entry.error)),
    hint("NDCG@10, from 0 to 1, rewards a list for having the user's next item near its top. ",
      "Each version is scored on its own validation events, so these scores are not comparable."),
  ];
}

function details(entry, all) {
  const { version, data, validation, trained, reindexed_from: source } = entry;
  const modes = Object.entries(validation.modes);
  if (validation.live_cases) modes.push(["live", validation.live]);
  return [
    h("h2.section", "Version ", h("span.code", version)),
    h("div.pair",
      panel("The gate", findings(entry, all)),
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

function scores({ "ndcg@10": { rrf, ...paths }, fusion, ranker, users }) {
  const rows = Object.entries(paths).sort((a, b) => b[1] - a[1]);
  rows.unshift([h("strong", "Fused"), rrf]);
  if (ranker?.kept) rows.unshift([h("strong", "Ranked"), ranker.ranked]);
  const best = Math.max(...rows.map(([, value]) => value));
  const weights = new Map(Object.entries(fusion?.weights ?? {}));
  return [
    h("div.scores", table("Scores", rows, [
      ["Path", ([name]) => h("span", { title: describePath(name) }, name)],
      ["NDCG@10", ([, value]) => bar(value, best, score(value))],
      ["Fusion weight", ([name]) => weights.has(name) && short(weights.get(name))],
    ])),
    hint(`For ${counted(users, "user")}. The ${ranker?.kept ? "ranked" : "fused"} list is served.`),
  ];
}
