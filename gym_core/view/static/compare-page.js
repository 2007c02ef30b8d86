// The tasks on which two runs differ.
import { PAGE, link, pick } from "./address.js";
import { h } from "./dom.js";
import { count, counted, fixed, interval, rewardRange, short, signed } from "./format.js";
import { card, empty, keyLink, roleName, select, stat, table } from "./parts.js";

const COLUMNS = [
  ["Task", "number"],
  ["Change"],
  ["Prompt", "clip.wide"],
  ["Baseline", "number"],
  ["Candidate", "number"],
];

export function wayBadge({ way, higher_is_better: isUsual }) {
  return h(`span.badge.${(way === "up") === isUsual ? "good" : "bad"}`, way === "up" ? "▲ higher" : "▼ lower");
}

export function pairLink(values, flip) {
  return flip && link("pair", { ...values, environment: flip.environment, task: flip.baseline.task });
}

function tested(test) {
  if (!test) return "gym eval compare tests each environment";
  if (test.inconclusive) return "inconclusive";
  const p = test.p_value < 0.001 ? "p < 0.001" : `p = ${fixed(test.p_value)}`;
  return test.interval ? `95%: ${interval(test.interval)}, ${p}` : p;
}

function chooser(runs, values) {
  const options = [["", "Choose a run"], ...runs.filter((run) => !run.error).map(({ name }) => [name, name])];
  const go = (event) => location.assign(link("compare", Object.fromEntries(new FormData(event.currentTarget))));
  const ways = [
    ["", "both ways"],
    ["down", "lower"],
    ["up", "higher"],
  ];
  return h(
    "form.filters",
    { onchange: go },
    select("Baseline", "baseline", options, values.baseline),
    select("Candidate", "candidate", options, values.candidate),
    select("Flipped", "way", ways, values.way),
  );
}

function stats(found, runs) {
  const alone = found.baseline_only + found.candidate_only;
  const only = (way) => link("compare", { ...runs, way });
  const mean = found.breakdowns.length ? "verify's mean" : "mean";
  const test = found.breakdowns.some((one) => one.incomparable) ? "inconclusive" : tested(found.test);
  return h(
    "div.stats",
    stat("Baseline", fixed(found.baseline_mean), `${mean} of ${counted(found.tasks, "shared task")}`),
    stat(
      "Candidate",
      fixed(found.candidate_mean),
      alone ? `${count(alone)} more scored in one run only` : `${mean} of the same tasks`,
    ),
    stat("Difference", signed(found.candidate_mean - found.baseline_mean), test),
    stat("Flipped lower", count(found.down), "tasks, in the candidate", only("down")),
    stat("Flipped higher", count(found.up), "tasks, in the candidate", only("up")),
  );
}

function boundsNotice({ bounds, test }) {
  if (!bounds) return null;
  return h(
    "p.notice",
    test?.inconclusive && h("b", "Inconclusive: the missing rollouts could change the verdict. "),
    `The baseline lacks ${counted(bounds.baseline_missing, "rollout")} and the candidate `,
    `${count(bounds.candidate_missing)}. For rewards of ${rewardRange(bounds)}, the bounds over `,
    `${counted(bounds.tasks, "task")} are ${interval(bounds.baseline_mean)} for the baseline, `,
    `${interval(bounds.candidate_mean)} for the candidate, and ${interval(bounds.difference)} for the difference.`,
  );
}

/** Draw one environment's total, parts and players. */
function breakdown({ environment, notes, total, parts, players }) {
  const both = (one, key, text) =>
    [...new Set([one[`baseline_${key}`], one[`candidate_${key}`]])]
      .map((value) => (value == null ? "none" : text(value)))
      .join(", then ");
  const row = (name, about, one) => {
    const cell = (key, text) => [text(one[key]), one.bounds?.[key] && h("div.warning", interval(one.bounds[key]))];
    const means = [cell("baseline_mean", fixed), cell("candidate_mean", fixed), cell("difference", signed)];
    return [name, h("span.quiet", about), ...means, h("span.quiet", interval(one.ci95))];
  };
  const rows = [
    row(h("b", "Total"), "", total),
    ...parts.map((one) => row(`part ${one.name}`, `weight ${both(one, "weight", short)}`, one)),
    ...players.map((one) => row(`player ${one.name}`, both(one, "role", roleName), one)),
  ];
  const numbers = ["Baseline", "Candidate", "Difference", "95% interval"].map((title) => [title, "number"]);
  const note = `parts are before weighting${total.bounds ? ", with bounds below each mean" : ""}`;
  return [
    notes.map((text) => h("p.notice", text)),
    h("div.breakdown", card(environment, note, table([["Reward", "wide.wraps"], [""], ...numbers], rows))),
  ];
}

function results(found, values) {
  const runs = pick(values, ["baseline", "candidate"]);
  const kept = pick(values, ["baseline", "candidate", "way"]);
  const { start, total, flips } = found;
  const row = (flip) => [
    h("a.open", { href: pairLink(kept, flip) }, flip.baseline.task),
    wayBadge(flip),
    h("span", { title: flip.question }, flip.question),
    short(flip.baseline.mean),
    short(flip.candidate.mean),
  ];
  const paging = h(
    "nav.paging",
    keyLink("← Previous", "p", start > 0 && link("compare", { ...kept, start: Math.max(0, start - PAGE) })),
    keyLink("Next →", "n", start + PAGE < total && link("compare", { ...kept, start: start + PAGE })),
  );
  const range = total > PAGE ? `${count(start + 1)} to ${count(start + flips.length)} of ` : "";
  const above = h("div.bar-above", h("span.quiet", range + counted(total, "flipped task")), total > PAGE && paging);
  const list = flips.length ? [above, table(COLUMNS, flips.map(row))] : empty("No task flipped");
  return [stats(found, runs), boundsNotice(found), found.breakdowns.map(breakdown), list];
}

export async function comparePage({ source, values, show }) {
  const runs = await source.runs();
  let body = empty("Choose two runs", "Their tasks are paired by content, whatever their order.");
  if (values.baseline && values.candidate) {
    body = await source.flips(pick(values, ["baseline", "candidate", "way", "start"])).then(
      (found) => results(found, values),
      (error) => empty("Cannot compare these runs", error.message),
    );
  } else if (runs.length < 2) {
    body = empty("There is only one run here", "Give gym view both runs, or a folder that holds them.");
  }
  show("Compare", [h("div.heading", h("h1", "Compare")), chooser(runs, values), body]);
}
