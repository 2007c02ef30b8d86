// A rollout's steps and its verdict. `query` is a search, whose terms are marked.
import { h } from "./dom.js";
import { counted, short } from "./format.js";
import { empty, facts, playerBadge, rewardBadge, roleName, table } from "./parts.js";
import { hits } from "./words.js";

const LONGEST = 6000;
const SHORT_SYSTEM = 400;
const PLAYER_COLOURS = 4; // As in transcript.css.
const TITLES = {
  system: "System",
  user: "User",
  assistant: "Assistant",
  reasoning: "Reasoning",
  call: "Call",
  result: "Result",
  other: "Item",
};

function marked(text, query) {
  let from = 0;
  const parts = hits(text, query).map(([start, end]) => {
    const part = [text.slice(from, start), h("mark", text.slice(start, end))];
    from = end;
    return part;
  });
  return [parts, text.slice(from)];
}

/** Draw a text. A long one shows only its start until the reader asks for the rest. */
export function passage(text, query = "") {
  const whole = () => h("div.text", marked(text, query));
  if (text.length < 1.2 * LONGEST || hits(text, query).length) return whole();
  const more = h(
    "button.button",
    { onclick: () => start.replaceWith(whole()) },
    `Show all ${counted(text.length, "character")}`,
  );
  const start = h("div", h("div.text", text.slice(0, LONGEST), "…"), more);
  return start;
}

function content(step, query) {
  const images = step.images.filter((address) => address.startsWith("data:image/"));
  if (step.arguments?.length) {
    return h(
      "dl.arguments",
      step.arguments.map(([name, value]) => [h("dt", name), h("dd", passage(value, query))]),
    );
  }
  if (!step.text && !images.length) return h("div.text.quiet", "(empty)");
  return [passage(step.text, query), images.map((src) => h("img", { src, alt: "An image in the conversation" }))];
}

const stepReward = ({ turn: number, reward }) => `turn ${number}: ${reward > 0 ? "+" : ""}${short(reward)}`;

/** Return the class that gives a player's steps their colour. It comes from the player's place, never its name. */
function colourOf(players, name) {
  const at = players?.findIndex((one) => one.name === name) ?? -1;
  return at < 0 ? "" : `owned.player-${at % PLAYER_COLOURS}`;
}

function turn(step, query, players) {
  const title = [
    players && h("span.player", step.player ?? "every player"),
    h("span.role", TITLES[step.kind]),
    step.name && h("code", step.name),
  ];
  const earned = step.step_reward && h("span.step-reward", `step reward of ${stepReward(step.step_reward)}`);
  const classes = `step.${step.kind}.${colourOf(players, step.player)}`;
  const folds = step.kind === "reasoning" || (step.kind === "system" && step.text.length > SHORT_SYSTEM);
  if (!folds) return h(`article.${classes}`, h("header", title, earned), content(step, query));
  const summary = h(
    "summary",
    title,
    h("span.quiet", counted(step.text.length, "character")),
    h("span.glimpse", step.text.slice(0, 200)),
    earned,
  );
  return h(`details.${classes}`, { open: hits(step.text, query).length > 0 }, summary, content(step, query));
}

function failure({ stage, type, message, place, traceback, http_status: status, response_body: body }, query) {
  const fold = (title, text) => text && h("details", h("summary", title), passage(String(text)));
  const title = h(
    "header",
    h("span.role", "Failure"),
    h("code", `${stage}: ${type}`),
    status && h("span.quiet", `HTTP ${status}`),
  );
  return h(
    "article.step.failure",
    title,
    passage(String(message), query),
    place && h("p.place", h("span.quiet", "Raised at "), h("code", String(place))),
    fold("Traceback", traceback),
    fold("The server's answer", body),
  );
}

/** Draw the steps. With `player`, only those of that player's conversation. */
export function conversation(rollout, query = "", player = null) {
  const isShown = (one) => !player || (one.player ?? player) === player;
  const steps = rollout.steps.length
    ? rollout.steps.filter(isShown).map((step) => turn(step, query, rollout.players))
    : empty("This row holds no transcript");
  const unplaced = (rollout.unplaced_step_rewards ?? [])
    .filter(isShown)
    .map((one) => h("p.step-reward", one.player && `${one.player}, `, `step reward of ${stepReward(one)}`));
  return h("div.conversation", steps, unplaced, rollout.failure && failure(rollout.failure, query));
}

function partsTable({ parts, reward }) {
  const columns = [
    ["Part", "wide.wraps"],
    ["Value", "number"],
    ["Weight", "number"],
    ["Added", "number"],
  ];
  const rows = (parts ?? []).map(({ name, value, weight, added }) => [name, ...[value, weight, added].map(short)]);
  const total = reward == null ? [] : [[h("b", "Total"), "", "", h("b", short(reward))]];
  return rows.length > 0 && table(columns, [...rows, ...total]);
}

/** Draw the parts of the reward, or each player with its role, its reward and the parts of that. */
function breakdown(rollout) {
  const card = (player) =>
    h(
      `section.card.${colourOf(rollout.players, player.name)}`,
      h(
        "header",
        h("h3", h("span.player", player.name), " ", h("span.quiet", roleName(player.role))),
        player.reward != null && playerBadge(rollout, player),
      ),
      partsTable(player),
      player.details?.length > 0 && facts(player.details.map(([name, text]) => [name, passage(text)])),
    );
  const cards = rollout.players?.map(card) ?? (rollout.parts && h("section.card", partsTable(rollout)));
  return cards && h("div.breakdown", cards);
}

/** Draw the reward with its breakdown, and the extracted answer beside the expected one. */
export function verdict(rollout) {
  const { outcome, extracts, extracted, expected } = rollout;
  const cell = (name, value) => h("div.answer", h("span.name", name), value);
  const answer = (text) => h("code", { tabindex: text.length > 200 ? 0 : null }, text);
  const summary = h(
    "div.verdict",
    h("div", h("span.name", rollout.parts ? "Total reward" : "Reward"), rewardBadge(rollout)),
    rollout.verify_reward != null && h("div", h("span.name", "Verify's reward"), short(rollout.verify_reward)),
    outcome === "failed" && cell("No reward, and in no mean", h("span", rollout.cause)),
    extracts && cell("Extracted", extracted == null ? h("span.quiet", "no answer found") : answer(extracted)),
    expected != null && cell("Expected", answer(expected)),
    outcome !== "failed" &&
      h("div", h("span.name", "Ended by"), h(rollout.truncated ? "span.warning" : "span", rollout.stop_reason)),
  );
  return h("div", summary, breakdown(rollout));
}

/** Draw a link to each rollout of a task. */
export function repeats(rollouts, current, linkTo) {
  const chip = (one) =>
    h(
      "a",
      { href: linkTo(one), title: `Repeat ${one.repeat}`, "aria-current": one.id === current.id && "true" },
      rewardBadge(one),
    );
  return (
    rollouts.length > 1 && h("nav.repeats", { "aria-label": "Repeats" }, h("span.quiet", "Repeats"), rollouts.map(chip))
  );
}
