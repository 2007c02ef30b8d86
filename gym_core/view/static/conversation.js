// A rollout's steps and its verdict. `query` is a search, whose terms are marked.
import { h } from "./dom.js";
import { counted } from "./format.js";
import { empty, rewardBadge } from "./parts.js";
import { hits } from "./words.js";

const LONGEST = 6000;
const SHORT_SYSTEM = 400;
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

function turn(step, query) {
  const title = [h("span.role", TITLES[step.kind]), step.name && h("code", step.name)];
  const folds = step.kind === "reasoning" || (step.kind === "system" && step.text.length > SHORT_SYSTEM);
  if (!folds) return h(`article.step.${step.kind}`, h("header", title), content(step, query));
  const summary = h(
    "summary",
    title,
    h("span.quiet", counted(step.text.length, "character")),
    h("span.glimpse", step.text.slice(0, 200)),
  );
  return h(`details.step.${step.kind}`, { open: hits(step.text, query).length > 0 }, summary, content(step, query));
}

function failure({ stage, type, message, traceback, http_status: status, response_body: body }, query) {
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
    fold("Traceback", traceback),
    fold("The server's answer", body),
  );
}

export function conversation(rollout, query = "") {
  const steps = rollout.steps.length
    ? rollout.steps.map((step) => turn(step, query))
    : empty("This row holds no transcript");
  return h("div.conversation", steps, rollout.failure && failure(rollout.failure, query));
}

/** Draw the reward, and the extracted answer beside the expected one. */
export function verdict(rollout) {
  const { outcome, extracts, extracted, expected } = rollout;
  const cell = (name, value) => h("div.answer", h("span.name", name), value);
  const answer = (text) => h("code", { tabindex: text.length > 200 ? 0 : null }, text);
  return h(
    "div.verdict",
    h("div", h("span.name", "Reward"), rewardBadge(rollout)),
    outcome === "failed" && cell("No reward, and in no mean", h("span", rollout.cause)),
    extracts && cell("Extracted", extracted == null ? h("span.quiet", "no answer found") : answer(extracted)),
    expected != null && cell("Expected", answer(expected)),
    outcome !== "failed" &&
      h("div", h("span.name", "Ended by"), h(rollout.truncated ? "span.warning" : "span", rollout.stop_reason)),
  );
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
