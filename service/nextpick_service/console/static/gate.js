// What the gate did and did not check of a version, and its verdict.

import { link } from "./address.js";
import { h } from "./dom.js";
import { definitions, hint, tag, warning } from "./parts.js";
import { change, counted, integer, score, share, span } from "./words.js";

const TONES = { passed: "good", forced: "warn", refused: "bad" };

/** It is green only if every check was made and none found a problem. */
export function verdict({ gate, unchecked, reindexed_from: source }) {
  if (!gate) return tag(source ? "reindexed" : "not gated");
  if (gate.verdict !== "passed") return tag(gate.verdict, TONES[gate.verdict]);
  if (gate.accepted) return tag("passed as a lasting change", "warn");
  if (unchecked.includes("scores")) return tag("passed, scores not compared", "warn");
  return unchecked.length ? tag("passed, partly checked", "warn") : tag("passed", "good");
}

/** What to know before promoting a version, as sentences. */
export function cautions({ gate, unchecked }) {
  if (!gate) return [];
  return [
    gate.verdict === "refused" && "The gate refused this version.",
    gate.verdict === "forced" && "This version was forced past the gate.",
    ...gate.reasons,
    unchecked.includes("scores") && "Its scores were not compared with the live version's.",
  ].filter(Boolean);
}

export function findings(entry, versions) {
  const { gate, unchecked } = entry;
  if (!gate) return withoutGate(entry, versions);
  const made = (check) => !unchecked.includes(check);
  return [
    definitions([
      ["Verdict", verdict(entry)],
      ["Live at the time", h("span.code", gate.against)],
      ["Data", data(gate, made("pairs"))],
      ["Scores", made("scores") ? scores(gate.comparison) : skipped(entry)],
      ["Stability", made("catch_up")
        ? `After the last stage of training, ${share(gate.overlap)} of its top 10 items were ` +
          "still in its top 100."
        : notChecked("There were no held-out events to check it on.")],
    ]),
    gate.reasons.map(warning),
    gate.accepted && warning(gate.accepted),
  ];
}

const notChecked = (...reason) => [tag("not checked", "warn"), " ", reason];

function data({ pairs, missing_pairs: missing, explained_by: cause }, arePairsCompared) {
  const sizes = pairs
    ? `It has ${counted(pairs.candidate, "user-item pair")} against ${integer(pairs.live)}. `
    : "";
  if (!arePairsCompared) {
    return [sizes, tag("only the size was checked", "warn"),
      " The two exports have too little time in common to show whether pairs are missing."];
  }
  const explanation = cause ? `, which is explained by ${cause}` : "";
  return `${sizes}${share(missing)} of the live version's pairs are missing${explanation}.`;
}

const scores = (found) =>
  `NDCG@10 is ${score(found.candidate)} against ${score(found.live)}, for ` +
  `${counted(found.users, "user")}: a change of ${change(found.change)} (${span(found.interval)}).`;

function skipped({ gate, metrics }) {
  const [own, live] = [metrics["ndcg@10"], gate.live_validation];
  return notChecked(
    `The comparison was skipped${gate.skipped ? `: ${gate.skipped}` : ""}. `,
    "This version could be better or worse. ",
    typeof own === "number" && typeof live === "number" &&
      `Each on its own validation events, NDCG@10 is ${score(own)} against ${score(live)}.`);
}

function withoutGate({ reindexed_from: name }, versions) {
  if (!name) return hint("It did not go through the gate, as there was no version to compare with.");
  const source = versions.find((entry) => entry.version === name && !entry.error);
  return [
    h("p", h("code", "nextpick index"), " made this version from the models of ",
      source ? h("a.code", { href: link("models", { version: name }) }, name) : h("span.code", name),
      ", with the items brought up to date. Nothing was trained, so the gate did not run, ",
      "and the scores below are those of that version."),
    source?.gate && definitions([["That version's verdict", verdict(source)]]),
  ];
}
