// The data of a report, which is in the page. It answers as the server does, from the transcripts that it has.
import { PAGE, isNamed } from "./address.js";
import { count } from "./format.js";
import { matcher } from "./words.js";

const FACETS = ["environment", "outcome", "stop_reason", "cause"];

function order(first, second) {
  const [one, other] = [first, second].map((id) => id.split(".").map(Number));
  return one[0] - other[0] || one[1] - other[1];
}

function textOf(rollout) {
  return [...rollout.steps.flatMap((step) => [step.name, step.text]), rollout.failure?.message ?? ""].join("\n");
}

function passing(rollouts, wanted) {
  const matches = matcher(wanted.q ?? "");
  const given = (name) => wanted[name] != null && wanted[name] !== "";
  return rollouts.filter(
    (one) =>
      FACETS.every((name) => !given(name) || one[name] === wanted[name]) &&
      (!given("task") || one.task === Number(wanted.task)) &&
      (!given("min") || (one.reward != null && (one.verify_reward ?? one.reward) >= Number(wanted.min))) &&
      (!given("max") || (one.reward != null && (one.verify_reward ?? one.reward) <= Number(wanted.max))) &&
      (!given("q") || matches(textOf(one))),
  );
}

function facetsOf(rollouts) {
  const tally = (name) => {
    const counts = new Map();
    for (const { [name]: value } of rollouts) if (value) counts.set(value, (counts.get(value) ?? 0) + 1);
    return Object.fromEntries(counts);
  };
  return Object.fromEntries(FACETS.map((name) => [name, tally(name)]));
}

export function reportSource(data) {
  function details(name) {
    if (Object.hasOwn(data.details, name)) return data.details[name];
    throw new Error(data.runs.find((run) => run.name === name)?.error ?? `There is no run '${name}' in this report.`);
  }

  async function rollouts({ run, after, before, limit = PAGE, ...wanted }) {
    const { rollouts: all, stored } = details(run);
    const found = passing(all, wanted);
    const beyond = found.filter(
      (one) => (!after || order(one.id, after) > 0) && (!before || order(one.id, before) < 0),
    );
    const more = beyond.length > limit;
    return {
      rollouts: before ? beyond.slice(-limit) : beyond.slice(0, limit),
      total: found.length,
      earlier: before ? more : Boolean(after),
      later: Boolean(before) || more,
      facets: facetsOf(all),
      has_parts: all.some((one) => one.verify_reward != null),
      note:
        all.length < stored &&
        `This report holds ${count(all.length)} of the run's ${count(stored)} transcripts, and they are no random ` +
          "sample. The overview covers the whole run.",
    };
  }

  async function rollout({ run, id }) {
    const found = details(run).rollouts.find((one) => one.id === id);
    if (!found) throw new Error(`This report does not hold rollout ${id}.`);
    return found;
  }

  async function flips({ baseline, candidate, way, task, environment, start = 0 }) {
    const found = data.comparisons.find((one) => one.baseline === baseline && one.candidate === candidate);
    if (!found) throw new Error(`This report compares each run with ${data.comparisons[0]?.baseline} as the baseline.`);
    if (found.error) throw new Error(found.error);
    const all = found.flips.filter((flip) => !way || flip.way === way);
    const from =
      task == null ? Number(start) : Math.max(0, all.findIndex((one) => isNamed(one, { task, environment })) - 1);
    return { ...found, start: from, total: all.length, flips: all.slice(from, from + (task == null ? PAGE : 3)) };
  }

  return {
    isReport: true,
    runs: async () => data.runs,
    overview: async ({ run }) => details(run).overview,
    rollouts,
    rollout,
    flips,
  };
}
