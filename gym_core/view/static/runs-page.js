// The list of runs.
import { link } from "./address.js";
import { h } from "./dom.js";
import { count, counted, fixed, interval, moment } from "./format.js";
import { empty, statusBadge, table } from "./parts.js";

const COLUMNS = [
  ["Run", "name"],
  ["Environment", "optional"],
  ["Model", "optional.clip.wide"],
  ["Mean reward", "number"],
  ["95% interval", "number.optional"],
  ["Requested", "number.optional"],
  ["Scored", "number"],
  ["Failed", "number"],
  ["Last written", "number.optional"],
];

function rowsOf(run) {
  const name = [
    h("a.open", { href: link("overview", { run: run.name }) }, run.name),
    run.status !== "finished" && statusBadge(run.status),
  ];
  const parts = Object.entries(run.summaries ?? {});
  const written = () => h("span.quiet", moment(run.changed_at));
  if (run.error)
    return [[[name, h("span.badge.warn", "unreadable")], "", h("span.quiet", { title: run.error }, run.error)]];
  if (!parts.length) return [[name, h("span.quiet", "Reading…"), run.model]];
  return parts.map(([environment, part], at) => [
    at ? h("a.open.quiet", { href: link("overview", { run: run.name }) }, run.name) : name,
    environment,
    h("span", { title: run.model }, run.model ?? "–"),
    [
      h("b", fixed(part.mean_reward)),
      part.parts && h("div.quiet", `verify ${fixed(part.parts.verify.mean)}`),
      part.mean_bounds && part.mean_reward != null && h("div.warning", `bounds ${interval(part.mean_bounds)}`),
    ],
    h("span.quiet", interval(part.ci95)),
    h("span.quiet", count(part.requested)),
    count(part.scored),
    h(part.failed ? "span.warning" : "span.quiet", count(part.failed)),
    written(),
  ]);
}

function draw(runs) {
  const sorted = [...runs].sort((one, other) => (other.changed_at ?? 0) - (one.changed_at ?? 0));
  const list = runs.length
    ? table(COLUMNS, sorted.flatMap(rowsOf))
    : empty("No runs here", "Make one with gym eval run.");
  return [h("div.heading", h("h1", "Runs"), h("span.quiet", counted(runs.length, "run"))), list];
}

/** Show the list of runs. Those whose record has no summary are then read one by one. */
export async function runsPage({ source, show, isFresh }) {
  const runs = (await source.runs()).map((run) => ({ ...run }));
  for (const run of runs.filter((one) => !one.summaries && !one.error)) {
    if (isFresh) show("Runs", draw(runs));
    try {
      const { environments } = await source.overview({ run: run.name });
      run.summaries = Object.fromEntries(environments.map((one) => [one.name, one.summary]));
      if (!environments.length) run.error = "It has stored no whole rollout.";
    } catch (error) {
      run.error = error.message;
    }
  }
  show("Runs", draw(runs));
}
