"use strict";

// The views show one chip at a time: the slowest, unless the address asks for another.
const everyChip = [{ ...data }, ...data.other_chips];
const askedChip = new URLSearchParams(location.search).get("chip");
if (askedChip !== null && askedChip !== String(data.chip)) {
  Object.assign(data, data.other_chips.find(({ chip }) => String(chip) === askedChip));
  for (const advice of data.advice) advice.op = -1; // Those are the slowest chip's operators.
}
/** The modelled cycles of the chip that is shown. */
const chipCycles = data.timeline.runs.at(-1)?.end ?? 0;

function stageLane(stage, index) {
  const isBound = stage.name === data.pipeline.bounding_stage;
  const isShown = stage.kind === "chip" && index / 2 === data.chip;
  const width = (cycles) => `${100 * shareOf(cycles, data.cycles)}%`;
  const label = stage.kind === "chip" && !isShown
    ? el("a", { href: `?chip=${index / 2}#chips` }, stage.name)
    : el(isShown ? "b" : "span", {}, stage.name);
  const colour = stage.kind === "link" ? "link" : isBound ? "compute" : "rearranging";
  return el("div", { class: "lane", "data-stage": stage.name },
    label,
    el("div", { class: "track" }, el("span", {
      style: `margin-left: ${width(stage.start)}; width: ${width(stage.cycles)}; background: var(--${colour})`,
    })),
    el("span", { class: "count" }, grouped(stage.cycles)),
    el("span", { class: "muted", title: stage.work }, stage.work));
}

function showChips() {
  const { chips, stages, interval_cycles: interval, bounding_stage: bound } = data.pipeline;
  if (chips === 1) return;
  const range = data.pipeline.latency_range;
  const fromTo = (key) => range[key].map((cycles) => grouped(cycles)).join(" to ");
  byId("chips").hidden = false;
  byId("chips").append(
    el("p", {},
      el("b", { id: "bounding-stage" }, `Throughput is bounded by ${bound}`),
      `. A full pipeline gives a result every ${grouped(interval)} modelled cycles.`),
    ...stages.map(stageLane),
    el("p", { class: "muted" },
      `A link's latency is not known. At ${fromTo("link_latency_cycles")} cycles, an inference takes `,
      `${fromTo("cycles")} modelled cycles, and the interval is ${fromTo("interval_cycles")}.`));
  for (const id of ["timeline", "kinds", "operators", "estimates", "patches", "memory"])
    byId(id).querySelector("h2").append(`, on chip ${data.chip}`);
}
