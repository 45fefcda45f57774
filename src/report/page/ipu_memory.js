"use strict";

const KIND_COLOURS = {
  reserved: "barrier",
  rows: "series-1",
  weight: "series-2",
  "weight copy": "series-5",
  activation: "series-0",
  staging: "series-4",
  input: "series-3",
};
const KIB = 1024;

/** A tile's blocks in order of address, each with its tensor's name, kind and lifetime. */
function blocksOn(tile) {
  const numbers = data.memory.blocks[tile];
  const blocks = [];
  for (let i = 0, address = 0; i < numbers.length; i += 3) {
    address += numbers[i + 1];
    blocks.push({ ...data.memory.tensors[numbers[i]], address, bytes: numbers[i + 2] });
  }
  return blocks;
}

/** The parts of a tile's peak. Rows take whole elements. */
function peakParts(tile) {
  const { memory } = data;
  const numbers = memory.blocks[tile];
  const bytes = { rows: 0, weight: 0 };
  for (let i = 0; i < numbers.length; i += 3) {
    const { kind } = memory.tensors[numbers[i]];
    if (kind in bytes) bytes[kind] += numbers[i + 2];
  }
  const element = memory.element_bytes;
  const rows = bytes.rows && Math.ceil((bytes.rows + memory.fetch_ahead) / element) * element;
  const reserved = memory.rows_start - memory.sram_start + memory.sram_end - memory.tensors_end;
  const rest = Math.max(memory.tile_bytes[tile] - reserved - rows - bytes.weight, 0);
  return [
    { label: "code, stacks and host", colour: KIND_COLOURS.reserved, value: reserved },
    { label: "exchange rows", colour: KIND_COLOURS.rows, value: rows },
    { label: "weights", colour: KIND_COLOURS.weight, value: bytes.weight },
    { label: "scratch at its peak", colour: KIND_COLOURS.activation, value: rest },
  ];
}

/** A bar for each tile. Where tiles share a pixel, the fullest stands for them. */
function tileChart(chosen, choose) {
  const { tile_bytes: peaks, sram_start: start, sram_end: end } = data.memory;
  const parts = peaks.map((_, tile) => peakParts(tile));
  const [top, height] = [16, 130];
  const yOf = (bytes) => top + height * (1 - bytes / (end - start));
  const position = (x) => ((x - GUTTER) / (drawing.width - GUTTER)) * data.tiles;
  const xOf = (tile) => GUTTER + ((tile + 0.5) / data.tiles) * (drawing.width - GUTTER);
  const tileAt = (x) => {
    let fullest = clamp(Math.floor(position(x)), 0, data.tiles - 1);
    for (let tile = fullest; tile < Math.min(Math.floor(position(x + 1)), data.tiles); ++tile)
      if (peaks[tile] > peaks[fullest]) fullest = tile;
    return fullest;
  };
  const paint = () => {
    drawing.box(GUTTER, top, drawing.width - GUTTER, height, "waiting");
    for (let x = GUTTER; x < drawing.width; ++x) {
      let bytes = 0;
      for (const part of parts[tileAt(x)]) {
        drawing.box(x, yOf(bytes + part.value), 1, yOf(bytes) - yOf(bytes + part.value), part.colour);
        bytes += part.value;
      }
    }
    for (const bytes of [0, (end - start) / 2, end - start])
      drawing.text(`${bytes / KIB} KiB`, GUTTER - 8, yOf(bytes), "right");
    for (const tile of roundNumbers(0, data.tiles - 1, drawing.width / 90))
      drawing.text(`tile ${tile}`, xOf(tile), top + height + 10, "center");
    drawing.text("▼", xOf(chosen()), top - 6, "center", "ink");
    drawing.box(xOf(chosen()) - 0.5, top, 1, height, "ink");
  };
  const probe = (x) => x >= GUTTER && {
    lines: [
      `tile ${tileAt(x)}: ${grouped(peaks[tileAt(x)])} bytes`,
      ...parts[tileAt(x)].map((part) => `${part.label}: ${grouped(part.value)}`),
    ],
    pick: () => choose(tileAt(x)),
  };
  const drawing = new Drawing({ height: top + height + 20, label: "Memory of each tile", paint, probe });
  return drawing;
}

/** One tile's SRAM, with addresses upwards and the program's steps across. */
class AddressMap {
  static TOP = 42;
  static HEIGHT = 480;

  constructor() {
    this.blocks = [];
    this.steps = data.timeline.steps;
    this.toScale = false;
    this.drawing = new Drawing({
      height: AddressMap.TOP + AddressMap.HEIGHT + 22,
      label: "Tensors by address and lifetime",
      paint: () => this.paint(),
      probe: (x, y) => this.probe(x, y),
    });
  }

  /** To scale, scratch would be hairlines. So unused ranges, weights and rows are drawn shorter. */
  show(blocks) {
    const { sram_start: start, sram_end: end } = data.memory;
    this.blocks = blocks;
    const used = [];
    for (const { address, bytes, kind } of blocks) {
      const last = used.at(-1);
      const resident = kind === "weight" || kind === "rows";
      if (last && address < last.to) last.to = Math.max(last.to, address + bytes);
      else used.push({ from: address, to: address + bytes, resident });
    }
    const [resident, scratch] = [true, false].map((wanted) =>
      sumOf(used, (range) => (range.resident === wanted ? range.to - range.from : 0)));
    const squeeze = this.toScale || scratch === 0 ? 1 : Math.min(0.4 * scratch / resident, 1);
    const longestGap = this.toScale ? Infinity : Math.max((scratch + squeeze * resident) / 24, 32);

    this.marks = [{ address: start, at: 0 }];
    const extend = (address, drawn) => {
      const last = this.marks.at(-1);
      const bytes = address - last.address;
      if (bytes > 0) this.marks.push({ address, at: last.at + drawn(bytes), isGap: drawn === gap });
    };
    const gap = (bytes) => Math.min(bytes, longestGap);
    for (const range of used) {
      extend(range.from, gap);
      extend(range.to, (bytes) => (range.resident ? squeeze * bytes : bytes));
    }
    extend(end, gap);
    this.drawing.repaint();
  }

  yOf(address) {
    const i = Math.max(firstWhere(this.marks, (mark) => mark.address >= address), 1);
    const [below, above] = [this.marks[i - 1], this.marks[i]];
    const share = (address - below.address) / (above.address - below.address);
    const at = below.at + share * (above.at - below.at);
    return AddressMap.TOP + AddressMap.HEIGHT * (1 - at / this.marks.at(-1).at);
  }

  xOf(step) {
    return GUTTER + (step / Math.max(this.steps.length, 1)) * (this.drawing.width - GUTTER);
  }

  boxOf({ first, last, address, bytes }) {
    const [x, y] = [this.xOf(first), this.yOf(address + bytes)];
    return [x, y, this.xOf(last + 1) - x, Math.max(this.yOf(address) - y, 1)];
  }

  paint() {
    const { drawing } = this;
    drawing.box(GUTTER, AddressMap.TOP, drawing.width - GUTTER, AddressMap.HEIGHT, "page");
    this.paintSteps();
    this.paintAddresses();
    const dims = (block) => selection.op >= 0 && !block.ops.includes(selection.op);
    for (const block of [...this.blocks.filter(dims), ...this.blocks.filter((b) => !dims(b))]) {
      const [x, y, width, height] = this.boxOf(block);
      const colourName = dims(block) ? "dimmed" : KIND_COLOURS[block.kind];
      drawing.labelledBox(x, y, width, height > 3 ? height - 1 : height, colourName, block.name);
    }
  }

  paintSteps() {
    const { drawing, steps } = this;
    const span = (first, end, y, colourName, name) =>
      drawing.labelledBox(this.xOf(first), y, this.xOf(end) - this.xOf(first), 18, colourName, name);
    for (const { first, end, count } of data.timeline.loops)
      span(first, end, 0, "waiting", `repeated for ${count} layers`);
    drawing.text("operator", GUTTER - 8, 29, "right");
    for (let first = 0, end = 0; first < steps.length; first = end) {
      const { op } = steps[first];
      while (steps[end]?.op === op) ++end;
      span(first, end, 20, op === selection.op ? "ink" : "dimmed", data.operators[op].name);
      if (op !== selection.op) continue;
      const width = this.xOf(end) - this.xOf(first);
      drawing.box(this.xOf(first), AddressMap.TOP, width, AddressMap.HEIGHT, "picked");
    }
    for (const step of roundNumbers(0, steps.length - 1, drawing.width / 90))
      drawing.text(`step ${step}`, this.xOf(step + 0.5), drawing.height - 10, "center");
  }

  paintAddresses() {
    const { drawing, marks } = this;
    const { sram_start: start, rows_start: rows, tensors_end: top, sram_end: end } = data.memory;
    const width = drawing.width - GUTTER;
    for (const [from, to] of [[start, rows], [top, end]]) {
      const height = this.yOf(from) - this.yOf(to);
      drawing.labelledBox(GUTTER, this.yOf(to), width, height, "barrier", "code, stacks and host");
    }
    marks.forEach((mark, i) => {
      if (!mark.isGap) return;
      const [from, to] = [Math.max(marks[i - 1].address, rows), Math.min(mark.address, top)];
      if (this.yOf(from) - this.yOf(to) < 10) return;
      drawing.text(`${grouped(to - from)} bytes unused`, GUTTER + width / 2,
        (this.yOf(from) + this.yOf(to)) / 2, "center");
    });
    const [edges, labelled] = [[start, end], []];
    for (const step of [0x8000, 0x1000]) {
      for (let address = Math.ceil(start / step) * step; address < end; address += step) edges.push(address);
    }
    for (const address of edges) {
      const y = this.yOf(address);
      if (labelled.some((other) => Math.abs(other - y) < 18)) continue;
      labelled.push(y);
      drawing.text(hex(address), GUTTER - 8, y, "right");
      drawing.box(GUTTER - 4, y, 4, 1, "barrier");
    }
  }

  probe(x, y) {
    const step = Math.floor(((x - GUTTER) / (this.drawing.width - GUTTER)) * this.steps.length);
    const op = this.steps[step]?.op;
    if (op === undefined) return null;
    const block = this.blocks.find((candidate) => {
      const [, top, , height] = this.boxOf(candidate);
      return candidate.first <= step && step <= candidate.last && top <= y && y < top + height;
    });
    const during = `step ${step}: ${data.operators[op].name}`;
    if (!block) return { lines: [during], pick: () => selection.toggle(op) };
    return {
      lines: [
        block.name,
        `${block.kind}, ${grouped(block.bytes)} bytes at ${hex(block.address)}`,
        block.layers > 1 && `a slice for each of ${block.layers} layers`,
        `alive in steps ${block.first} to ${block.last}`,
        during,
      ],
      pick: () => selection.toggle(block.ops.includes(op) ? op : block.ops[0] ?? -1),
    };
  }
}

function showMemory() {
  const { tile_bytes: peaks, sram_start: start, sram_end: end } = data.memory;
  const fullest = peaks.indexOf(mostOf(peaks, (bytes) => bytes));
  const map = new AddressMap();
  const table = new Table({
    sortBy: "Bytes",
    isPicked: (block) => block.ops.includes(selection.op),
    pick: (block) => selection.toggle(block.ops[0] ?? -1),
    columns: [
      { title: "Tensor", text: true, value: (block) => block.name, show: shortName },
      { title: "Kind", text: true, value: (block) => block.kind },
      { title: "Address", value: (block) => block.address, show: hex },
      { title: "Bytes", value: (block) => block.bytes },
      { title: "Layers", value: (block) => block.layers },
      { title: "First step", value: (block) => block.first },
      { title: "Last step", value: (block) => block.last },
    ],
  });

  let chosen = fullest;
  const readout = el("span", { class: "muted" });
  const numberBox = el("input", {
    type: "number",
    min: 0,
    max: data.tiles - 1,
    "aria-label": "Tile to show",
    onchange: () => choose(clamp(Math.floor(numberBox.valueAsNumber || 0), 0, data.tiles - 1)),
  });
  const chart = tileChart(() => chosen, (tile) => choose(tile));
  const choose = (tile) => {
    numberBox.value = chosen = tile;
    readout.textContent = `${grouped(peaks[tile])} bytes at its peak`;
    const blocks = blocksOn(tile);
    map.show(blocks);
    table.setRows(blocks);
    chart.repaint();
  };
  const toScale = (event) => {
    map.toScale = event.target.checked;
    map.show(map.blocks);
  };
  const kinds = Object.entries(KIND_COLOURS).map(([label, name]) => ({ label, colour: name }));
  const share = (bytes) => percent(bytes / (end - start));
  byId("memory").append(
    el("div", { class: "toolbar" },
      el("span", {},
        el("b", {}, `The fullest, tile ${fullest}, uses ${grouped(peaks[fullest])}`),
        ` of ${grouped(end - start)} bytes (${share(peaks[fullest])}); `,
        `the average uses ${share(sumOf(peaks, (bytes) => bytes) / peaks.length)}.`),
      legend(peakParts(0))),
    chart.canvas,
    el("div", { class: "toolbar" },
      el("b", {}, "Tile"), numberBox, readout,
      el("label", {}, el("input", { type: "checkbox", onchange: toScale }), " Draw addresses to scale"),
      legend(kinds)),
    data.has_notes ? "" : el("p", {}, `${OLD_PACKAGE} more than its weights and rows.`),
    map.drawing.canvas, table.element);
  choose(fullest);
}
