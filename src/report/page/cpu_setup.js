"use strict";

/** Blocks by setup time, in bins of equal ratio. Times are whole nanoseconds, and so are edges. */
function setupBins() {
  const binsInADecade = 10;
  const longest = mostOf(data.blocks, (block) => block.setup);
  const edges = [0];
  for (let i = binsInADecade; edges.at(-1) <= Math.max(longest, 1000); ++i)
    edges.push(Math.round(10 ** (i / binsInADecade)));
  const bins = edges.slice(1).map((to, i) => ({ from: edges[i], to, blocks: [] }));
  for (const block of data.blocks) bins[firstWhere(bins, (bin) => bin.to > block.setup)].blocks.push(block);
  return bins;
}

function setupHistogram(kinds) {
  const bins = setupBins();
  const [top, height] = [24, 160];
  const tallest = Math.max(mostOf(bins, (bin) => bin.blocks.length), 1);
  // A square root keeps the rare slow starts, which matter most, in sight.
  const yOf = (count) => top + height * (1 - Math.sqrt(count / tallest));
  const pitch = () => (drawing.width - GUTTER) / bins.length;
  const xOf = (time) => {
    const i = firstWhere(bins, (bin) => bin.to > time);
    return GUTTER + pitch() * (i + (time - bins[i].from) / (bins[i].to - bins[i].from));
  };
  const countOf = (bin, kind) =>
    bin.blocks.filter((block) => block.gated === kind.gated && !selection.dims(block.op)).length;

  const paint = () => {
    for (const count of new Set([1 / 16, 1 / 4, 1].map((share) => Math.ceil(share * tallest)))) {
      drawing.box(GUTTER, yOf(count), drawing.width - GUTTER, 1, "line");
      drawing.text(counted(count, BLOCK), GUTTER - 8, yOf(count), "right");
    }
    drawing.box(GUTTER, top + height, drawing.width - GUTTER, 1, "barrier");
    bins.forEach((bin, i) => {
      const x = GUTTER + i * pitch();
      const width = (pitch() - 2) / kinds.length;
      kinds.forEach((kind, k) => {
        const bar = (count, colourName) =>
          drawing.box(x + k * width, yOf(count), width, top + height - yOf(count), colourName);
        bar(bin.blocks.filter((block) => block.gated === kind.gated).length, "dimmed");
        bar(countOf(bin, kind), kind.colour);
      });
    });
    for (let power = 10; power < bins.at(-1).to; power *= 10) {
      for (const time of pitch() > 18 ? [power, 2 * power, 5 * power] : [power]) {
        if (time >= bins.at(-1).to) continue;
        drawing.box(xOf(time) - 1, top + height, 1, 5, "muted");
        drawing.text(duration(time), xOf(time), top + height + 13, "center");
      }
    }
    const marks = [["median", kinds[0].median, "right"], ["p99", kinds[0].p99, "left"]];
    for (const [name, time, side] of marks) {
      drawing.box(xOf(time), 4, 1, top + height - 4, "ink");
      drawing.text(` ${kinds[0].label} ${name} `, xOf(time), 10, side, "ink");
    }
  };
  const probe = (x) => {
    const bin = bins[Math.floor((x - GUTTER) / pitch())];
    return bin && {
      lines: [
        `${duration(bin.from)} to ${duration(bin.to)}`,
        ...kinds.map((kind) => counted(countOf(bin, kind), `${kind.label} ${BLOCK}`)),
      ],
    };
  };
  const drawing = new Drawing({ height: top + height + 24, label: "Setup times", paint, probe });
  return drawing.canvas;
}

function showSetupTimes() {
  const kinds = [
    { ...data.ready, label: "ready", gated: false, colour: "patching" },
    { ...data.gated, label: "gated", gated: true, colour: "series-3" },
  ].filter((kind) => kind.count > 0).sort((a, b) => b.count - a.count);
  if (kinds.length === 0) return byId("setup").append(el("p", {}, "No task ran."));
  const figures = ({ label, count, median, mean, p99 }) => [
    counted(count, `${label} ${BLOCK}`),
    `median ${duration(median)}, mean ${duration(mean)}, p99 ${duration(p99)}`,
  ];
  byId("setup").append(
    el("div", { class: "toolbar" }, facts(...kinds.map(figures)), legend(kinds)),
    setupHistogram(kinds));
}
