"use strict";

const errorOf = ({ estimate, horizon }) => shareOf(estimate - horizon, horizon);

/** Both axes are logarithmic. A dot's area follows the cycles of all its runs. */
function estimatePlot(phases) {
  const [left, top, size] = [62, 8, 350];
  const logs = phases.flatMap((p) => [p.estimate, p.horizon].map((n) => Math.log10(Math.max(n, 1))));
  const low = logs.reduce((a, b) => Math.min(a, b)) - 0.12;
  const high = mostOf(logs, (log) => log) + 0.12;
  const along = (cycles) => ((Math.log10(Math.max(cycles, 1)) - low) / (high - low)) * size;
  const [x, y] = [(n) => left + along(n), (n) => top + size - along(n)];

  const factors = high - low > 2 ? [1, 3] : [1, 2, 5];
  const ticks = Array.from({ length: Math.ceil(high) }, (_, power) => 10 ** power)
    .flatMap((power) => factors.map((factor) => factor * power))
    .filter((n) => along(n) >= 0 && along(n) <= size);
  const grid = ticks.map((n) => [
    svg("line", { x1: x(n), x2: x(n), y1: top, y2: top + size }),
    svg("line", { x1: left, x2: left + size, y1: y(n), y2: y(n) }),
    svg("text", { x: x(n), y: top + size + 14, "text-anchor": "middle" }, grouped(n)),
    svg("text", { x: left - 5, y: y(n) + 4, "text-anchor": "end" }, grouped(n)),
  ]);

  const weight = (phase) => phase.runs * phase.horizon;
  const heaviest = mostOf(phases, weight);
  const dot = (phase) => {
    const circle = svg("circle", {
      cx: x(phase.estimate),
      cy: y(phase.horizon),
      r: 2.5 + 8 * Math.sqrt(shareOf(weight(phase), heaviest)),
      onclick: () => selection.toggle(phase.op),
      onpointerleave: (event) => tooltip(event, null),
      onpointermove: (event) => tooltip(event, [
        data.operators[phase.op].name,
        `phase ${phase.phase}, ${counted(phase.runs, "run")}`,
        `estimated ${grouped(phase.estimate)}, scheduled ${grouped(phase.horizon)} modelled cycles`,
      ]),
    });
    selection.onChange(() => {
      circle.classList.toggle("picked", phase.op === selection.op);
      circle.classList.toggle("dimmed", selection.dims(phase.op));
      if (phase.op === selection.op) circle.parentNode.append(circle);
    });
    return circle;
  };

  const middle = { "text-anchor": "middle" };
  return svg("svg", { viewBox: "0 0 432 394", role: "img", "aria-label": "Estimates and schedules" },
    grid,
    svg("line", { class: "ideal", x1: left, y1: top + size, x2: left + size, y2: top }),
    svg("text", { ...middle, x: left + size / 2, y: 390 }, "estimated cycles"),
    svg("text", { ...middle, transform: `translate(10 ${top + size / 2}) rotate(-90)` },
      "scheduled, modelled cycles"),
    [...phases].sort((a, b) => weight(b) - weight(a)).map(dot));
}

function showEstimates() {
  const phases = data.estimates;
  if (phases.length === 0) {
    const why = data.has_notes ? "This program has no exchanges." : `${OLD_PACKAGE} its estimates.`;
    return byId("estimates").append(el("p", {}, why));
  }
  const table = new Table({
    ...selectsOperators,
    sortBy: "Total error",
    columns: [
      { title: "Phase", text: true, value: (p) => p.phase },
      operatorColumn,
      { title: "Runs", value: (p) => p.runs },
      { title: "Bytes", help: "Of the busiest sender or receiver", value: (p) => p.payload_bytes },
      { title: "Pieces", help: "Of the busiest sender or receiver", value: (p) => p.fragments },
      { title: "Estimate", value: (p) => p.estimate },
      { title: "Scheduled", help: "The longest row", value: (p) => p.horizon },
      { title: "Error", help: "Of the estimate", value: errorOf, show: (e) => signed(e, percent) },
      {
        title: "Total error",
        help: "Modelled cycles either way, over all its runs",
        value: (p) => p.runs * Math.abs(p.horizon - p.estimate),
      },
    ],
  }).setRows(phases);
  const [estimate, horizon] = ["estimate", "horizon"].map((key) =>
    sumOf(phases, (phase) => phase.runs * phase[key]));
  byId("estimates").append(
    el("p", {}, `Exchanges were scheduled in ${grouped(horizon)} modelled cycles, and estimated at `,
      `${grouped(estimate)} (${signed(errorOf({ estimate, horizon }), percent)}).`),
    el("div", { class: "columns", style: "--split: 440px 1fr; align-items: start" },
      estimatePlot(phases), table.element));
}
