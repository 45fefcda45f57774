"use strict";

/** The title, and the button in the navigation bar that names and clears the selection. */
function showHeader(details) {
  document.title = `${data.title} · tilewright`;
  byId("title").textContent = data.title;
  byId("details").textContent = details.filter((detail) => detail).join(" · ");
  const chip = byId("selected");
  chip.addEventListener("click", () => selection.set(-1));
  addEventListener("keydown", (event) => event.key === "Escape" && selection.set(-1));
  selection.onChange(() => {
    chip.hidden = selection.op < 0;
    if (!chip.hidden) chip.replaceChildren(shortName(data.operators[selection.op].name), "×");
  });
}

/** Takes [label, parts, whole] for each bar. */
function shareBars(...bars) {
  const labelOf = ({ label, brief = label }, share) => {
    if (share > 0.05 + 0.011 * brief.length) return `${brief} ${percent(share)}`;
    return share > 0.05 ? percent(share) : "";
  };
  const line = ([label, parts, whole]) => [el("span", {}, label), stack(parts, whole, labelOf)];
  return el("div", { class: "bars" }, bars.map(line));
}

/** The largest few of some [name, value] pairs, as "gemm 39%, softmax 12%". */
function leaders(pairs, whole, count) {
  const largest = pairs.filter(([, value]) => value > 0).sort((a, b) => b[1] - a[1]);
  return largest.slice(0, count).map(([name, value]) => `${name} ${percent(value / whole)}`)
    .join(", ");
}

/** Buttons that select the operators with the largest `measure`. */
function leadingOperators(measure, whole) {
  const numbers = [...data.operators.keys()].filter((op) => measure(data.operators[op]) > 0);
  numbers.sort((a, b) => measure(data.operators[b]) - measure(data.operators[a]));
  return numbers.slice(0, 3).map((op, i) => [
    i > 0 && ", ",
    button(data.operators[op].name, () => selection.toggle(op), { class: "link" }),
    ` ${percent(measure(data.operators[op]) / whole)}`,
  ]);
}

/** `meaning` says what the share beside each piece is. */
function showAdvice(meaning = "at stake") {
  const item = (advice) => {
    const stake = advice.stake > 0 ? [el("b", {}, percent(advice.stake)), meaning] : "note";
    const select = () => {
      selection.set(advice.op);
      byId("timeline").scrollIntoView();
    };
    const element = el("li", { "data-advice": advice.id },
      el("div", { class: "stake" }, stake),
      el("div", {},
        el("div", { class: "headline" },
          el("b", {}, advice.headline),
          advice.op >= 0 && button("show", select, { class: "link" }),
          advice.command && el("code", {}, advice.command)),
        el("p", {}, advice.reason)));
    selection.onChange(() =>
      element.classList.toggle("picked", advice.op >= 0 && advice.op === selection.op));
    return element;
  };
  byId("advice").append(data.advice.length > 0
    ? el("ol", {}, data.advice.map(item))
    : el("p", {}, "Nothing stands out."));
}
