// The filters of the list of rollouts. A change goes into the address, and the page follows that.
import { link } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { select } from "./parts.js";

const TYPING_MS = 200;

export function filterForm(values, { facets, has_parts: hasParts }) {
  let timer;
  const apply = () => {
    clearTimeout(timer);
    if (form.isConnected && form.checkValidity()) {
      form.dataset.address = link("rollouts", { run: values.run, ...Object.fromEntries(new FormData(form)) });
      location.replace(form.dataset.address);
    }
  };
  const choice = (label, name, least) => {
    const options = Object.entries(facets[name] ?? {}).map(([value, number]) => [value, `${value} (${count(number)})`]);
    return (
      (options.length >= least || Boolean(values[name])) && select(label, name, [["", "any"], ...options], values[name])
    );
  };
  const number = (name, placeholder, step, label) =>
    h("input", {
      type: "number",
      name,
      id: `field-${name}`,
      step,
      placeholder,
      value: values[name],
      "aria-label": label,
    });

  const form = h(
    "form.filters",
    {
      role: "search",
      "data-address": location.hash,
      oninput: (event) => {
        clearTimeout(timer);
        timer = setTimeout(apply, event.target.matches("select") ? 0 : TYPING_MS);
      },
      onsubmit: (event) => event.preventDefault(),
    },
    h(
      "label.grow",
      h("span", "Text"),
      h("input", {
        type: "search",
        name: "q",
        id: "search",
        value: values.q,
        placeholder: 'Words, or "a phrase"',
        autocomplete: "off",
        maxlength: 1000,
      }),
    ),
    h(
      "div.field",
      h("span", hasParts ? "Verify's reward" : "Reward"),
      h("div.range", number("min", "min", "any", "Lowest reward"), number("max", "max", "any", "Highest reward")),
    ),
    choice("Environment", "environment", 2),
    choice("Outcome", "outcome", 0),
    choice("Stop reason", "stop_reason", 0),
    choice("Failure", "cause", 1),
    h("label", h("span", "Task"), number("task", "any", 1)),
  );
  return form;
}
