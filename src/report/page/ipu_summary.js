"use strict";

const OLD_PACKAGE = "This package is from an earlier tilewright. Compile the model again to see";

/** The parts of some cycles, for `stack` and `legend`. */
function partsOf({ compute, rearranging, exchange, patching, waiting, links }) {
  return [
    { label: "compute: arithmetic", brief: "arithmetic", colour: "compute", value: compute - rearranging },
    { label: "compute: copies and casts", brief: "copies", colour: "rearranging", value: rearranging },
    { label: "exchange", colour: "exchange", value: exchange },
    { label: "patching", colour: "patching", value: patching },
    { label: "waiting", colour: "barrier", value: waiting },
    ...(links > 0 ? [{ label: "links", colour: "link", value: links }] : []),
  ];
}

function showDuration() {
  const seconds = data.cycles / data.clock_hz;
  const miss = shareOf(data.estimated_cycles - data.cycles, data.cycles);
  const { sram_start: start, sram_end: end } = data.memory;
  const peaks = everyChip.flatMap((chip) => chip.memory.tile_bytes);
  const { efficiency } = data;
  const hosted = data.host_nodes;
  const more = hosted.length > 3 ? ` and ${hosted.length - 3} more` : "";
  byId("duration").append(
    el("div", { class: "big" }, duration(1e9 * seconds),
      el("small", {}, ` ${data.machine_changes ? "hypothetical" : "modelled"}, at ${data.clock_hz / 1e9} GHz`)),
    facts(
      ["Modelled cycles", el("b", { id: "cycles" }, grouped(data.cycles))],
      ["At assumed costs", [
        el("b", { id: "assumed" }, percent(shareOf(data.assumed_cycles, data.cycles))),
        `: ${percent(efficiency.vendor_cycle_share)} by the vendor's formulas, and `,
        `${percent(efficiency.guessed_cycle_share)} guessed. `,
        `${percent(efficiency.measured_cycle_share)} is measured`,
      ]],
      ["Rate", `${grouped(efficiency.items_per_second)} ${efficiency.items_are} a second`],
      ["Share of peak", `${percent(efficiency.peak_share)}; at peak the products take ` +
        `${grouped(efficiency.floor_cycles)} cycles`],
      ["Host transfers", `${grouped(efficiency.host_bytes)} bytes, which add ` +
        duration(1e9 * efficiency.host_seconds)],
      ["Memory left", `${grouped(end - start - mostOf(peaks, (bytes) => bytes))} bytes on the fullest tile`],
      ["Estimated", `${grouped(data.estimated_cycles)} (${signed(miss, percent)})`],
      hosted.length > 0 && ["On the host, not timed",
        el("span", { title: hosted.join("\n") }, hosted.slice(0, 3).join(", ") + more)]),
    el("p", { class: "muted" },
      data.machine_changes
        ? "These cycles are modelled for a hypothetical machine, which nobody has built."
        : `These cycles come from a simulator, not from an IPU: ${data.against_hardware}.`));
}

/** Buttons for the kinds of operator that take the most cycles. Each selects its largest. */
function leadingKinds() {
  const kinds = data.kinds.filter((kind) => kind.cycles > 0).sort((a, b) => b.cycles - a.cycles);
  return kinds.slice(0, 3).map((kind, i) => [
    i > 0 && ", ",
    button(kind.name, () => selection.toggle(kind.op), { class: "link" }),
    ` ${percent(shareOf(kind.cycles, data.cycles))}`,
  ]);
}

function showBound() {
  const operators = everyChip.flatMap((chip) => chip.operators);
  const kernels = new Map();
  for (const [name, cycles] of everyChip.flatMap((chip) => Object.entries(chip.kernels)))
    kernels.set(name, (kernels.get(name) ?? 0) + cycles);
  const path = { ...data.critical_path, rearranging: sumOf(operators, (o) => o.rearranging) };
  const average = {
    ...data.average_tile,
    rearranging: sumOf(operators, (op) => op.mean_rearranging) / everyChip.length,
  };
  const names = {
    compute: "Compute", exchange: "Exchange", patching: "Patching", waiting: "Barriers", links: "Links",
  };
  const [first, second] = Object.keys(names).sort((a, b) => path[b] - path[a]);
  const share = (cycles) => percent(shareOf(cycles, data.cycles));
  if (data.cycles === 0) return byId("bound").append(el("p", {}, "Nothing runs on the chip."));
  byId("bound").append(
    el("p", {},
      el("b", {}, `${names[first]}: ${share(path[first])} of the critical path`),
      `, then ${names[second].toLowerCase()} at ${share(path[second])}. `,
      `The average tile waits for ${share(average.waiting)} of the run.`),
    shareBars(["Critical path", partsOf(path), data.cycles],
      ["Average tile", partsOf(average), data.cycles]),
    legend(partsOf(path)),
    facts(
      ["Kernels", leaders([...kernels], data.cycles, 6)],
      [everyChip.length > 1 ? `Operators of chip ${data.chip}` : "Operators", leadingKinds()]));
}

function showIpuSummary() {
  const timelines = [...everyChip].sort((a, b) => a.chip - b.chip).map((chip) => chip.timeline);
  const loops = timelines.flatMap((timeline) => timeline.loops);
  const barriers = ({ runs, steps }) => runs.filter((run) => steps[run.step].phase >= 0).length;
  showHeader([
    data.machine_changes ? `Hypothetical machine: ${data.machine_changes}` : "Simulated IPU21",
    (everyChip.length > 1 ? `${everyChip.length} chips of ` : "") + counted(data.tiles, "tile"),
    data.precision,
    loops.length > 0 && `${loops.map((loop) => loop.count).join(" and ")} repeated layers`,
    counted(sumOf(timelines, barriers), "barrier"),
  ]);
  showDuration();
  showBound();
  showAdvice("saved");
}
