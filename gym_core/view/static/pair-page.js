// One flipped task, with a rollout of each run side by side.
import { PAGE, isNamed, link, pick } from "./address.js";
import { pairLink, wayBadge } from "./compare-page.js";
import { conversation, repeats, verdict } from "./conversation.js";
import { h } from "./dom.js";
import { count, counted, short } from "./format.js";
import { empty, keyLink } from "./parts.js";

/** Fetch the rollout that the address names, or else the one that shows the flip best. */
async function side(source, values, flip, name) {
  const run = values[name];
  const { task, mean, rollouts: number } = flip[name];
  const { rollouts: all } = await source.rollouts({ run, task, limit: 200 });
  const own = all.filter((one) => one.environment === flip.environment);
  const rollouts = own.length ? own : all; // The candidate may have another name for the environment.
  const sign = (flip.way === "up") === (name === "candidate") ? -1 : 1;
  const verified = (one) => one.verify_reward ?? one.reward;
  const telling = rollouts
    .filter((one) => one.reward != null)
    .sort((one, other) => sign * (verified(one) - verified(other)))[0];
  const id = values[`${name}_id`] ?? telling?.id;
  const label = rollouts.some((one) => one.verify_reward != null) ? "verify's mean" : "mean";
  const title = h(
    "div.heading",
    h("span.role", name),
    h("h2", h("a", { href: link("rollouts", { run, task }) }, run)),
    number > 1 && h("span.quiet", `${label} ${short(mean)} over ${counted(number, "rollout")}`),
  );
  if (!id) return h("section", title, empty("This report does not hold these transcripts"));
  const rollout = await source.rollout({ run, id });
  const others = repeats(rollouts, rollout, (one) => link("pair", { ...values, [`${name}_id`]: one.id }));
  return h("section", h("div", title, others), verdict(rollout), conversation(rollout));
}

export async function pairPage({ source, values, show }) {
  const kept = pick(values, ["baseline", "candidate", "way"]);
  const { flips, start, total } = await source.flips({
    ...kept,
    task: values.task ?? 0,
    environment: values.environment,
  });
  const at = flips.findIndex((one) => isNamed(one, values));
  if (at < 0) throw new Error(`Task ${values.task} did not flip between these runs.`);
  const sides = await Promise.all(["baseline", "candidate"].map((name) => side(source, values, flips[at], name)));
  const paging = h(
    "nav.paging",
    keyLink("List", "u", link("compare", { ...kept, start: Math.floor((start + at) / PAGE) * PAGE || null })),
    keyLink("← Previous", "k", pairLink(kept, flips[at - 1])),
    keyLink("Next →", "j", pairLink(kept, flips[at + 1])),
  );
  const place = h("span.quiet", `flip ${count(start + at + 1)} of ${count(total)}`);
  show(`Task ${values.task} · Compare`, [
    h("div.heading", h("h1", `Task ${values.task}`), wayBadge(flips[at]), place, paging),
    h("div.sides", sides),
  ]);
}
