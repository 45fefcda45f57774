"use strict";

/** What one core runs at a time. A model's tasks have one block each. */
const BLOCK = data.blocks.length === data.tasks ? "task" : "block";

/** [kernel, nanoseconds] for each kernel, by one of the operators' times. */
function byKernel(key) {
  const totals = new Map();
  for (const op of data.operators) totals.set(op.kernel, (totals.get(op.kernel) ?? 0) + op[key]);
  return [...totals];
}

/** The busiest kernels get a colour each, and the rest share the last. */
const kernelParts = (() => {
  const kernels = byKernel("busy").sort((a, b) => b[1] - a[1]).map(([kernel]) => kernel);
  const labels = kernels.length > 8 ? [...kernels.slice(0, 7), "others"] : kernels;
  return labels.map((label, i) => ({ label, colour: `series-${i}` }));
})();

function kernelPartOf(operator) {
  const found = kernelParts.findIndex((part) => part.label === operator.kernel);
  return found >= 0 ? found : kernelParts.length - 1;
}

function showCpuBound() {
  const { critical_path: path, recorded, busy, cores } = data;
  if (recorded === 0) return byId("bound").append(el("p", {}, "No task ran."));
  const parts = (kernel, setup, waiting) => [
    { label: "kernels", colour: "compute", value: kernel },
    { label: "setup", colour: "patching", value: setup },
    { label: "waiting", colour: "barrier", value: waiting },
  ];
  const setup = sumOf(data.blocks, (block) => block.setup);
  const names = { kernel: "Kernels", setup: "Setup", waiting: "Waiting" };
  const [first] = Object.keys(names).sort((a, b) => path[b] - path[a]);
  byId("bound").append(
    el("p", {},
      el("b", {}, `${names[first]}: ${percent(path[first] / recorded)} of the critical path`),
      `. The average core is in a kernel for ${percent(busy / cores / recorded)} of the run.`),
    shareBars(["Critical path", parts(path.kernel, path.setup, path.waiting), recorded],
      ["Average core", parts(busy, setup, cores * recorded - busy - setup), cores * recorded]),
    legend(parts()),
    facts(
      ["Kernels", leaders(byKernel("path"), recorded, 6)],
      ["Operators", leadingOperators((op) => op.path, recorded)]));
}

/** For a decoder's step, which memory bounds. */
function readingFacts() {
  if (!data.reading) return [];
  const { weights, cache, bandwidth } = data.reading;
  const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
  const share = percent((weights + cache) / data.run_seconds / bandwidth);
  return [
    ["Reads", `${megabytes(weights)} of weights, and ${megabytes(cache)} of cache`],
    ["Share of bandwidth", [el("b", { id: "bandwidth" }, share),
      ` of ${(bandwidth / 1e9).toFixed(1)} GB/s, at which `,
      data.gpu ? "the GPU copies memory" : "these threads only read the weights"]]];
}

function showPredictions() {
  if (!data.scaling.predicted) return;
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell)));
  byId("predictions").hidden = false;
  byId("predictions").append(el("table", {},
    el("thead", {}, row("th", ["Cores", "Predicted time", "Predicted, if memory keeps up"])),
    el("tbody", {}, ...data.scaling.predicted.map((each) => row("td", [String(each.cores),
      duration(1e9 * each.seconds), duration(1e9 * each.seconds_if_memory_keeps_up)])))));
}

function showCpuSummary() {
  showHeader([`Measured on ${data.gpu ?? "a CPU"}`,
    counted(data.cores, data.gpu ? "multiprocessor" : "thread"), counted(data.tasks, "task")]);
  const parallelism = data.scaling.parallelism.toFixed(1);
  byId("duration").append(
    el("div", { class: "big" }, duration(1e9 * data.run_seconds),
      el("small", {}, data.reading ? " median pass over the weights" : " median run")),
    facts(
      ...readingFacts(),
      ["Recorded run", [el("b", { id: "recorded" }, duration(data.recorded)), ", shown below"]],
      ["Kernels, on all cores", duration(data.busy)],
      ["Longest chain of tasks", duration(data.longest_chain)],
      ["Parallelism", `enough for ${parallelism} cores`]));
  showCpuBound();
  showPredictions();
  showAdvice();
}
