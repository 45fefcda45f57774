"use strict";

class Swimlane {
  static PLANES = [...kernelParts.map((part) => part.colour), "patching", "dimmed"];

  constructor() {
    const cores = Array.from({ length: data.cores }, (_, core) => ({ label: `core ${core}`, blocks: [] }));
    for (const block of data.blocks) cores[block.core].blocks.push(block);
    for (const { blocks } of cores) blocks.sort((a, b) => a.start - b.start);
    this.cores = cores;
    this.lanes = [{ label: "critical path", blocks: data.path_blocks.map((i) => data.blocks[i]) }, ...cores];
    this.partOf = data.operators.map(kernelPartOf);
    this.pitch = clamp(Math.floor(480 / this.lanes.length), 4, 36);

    const formatTime = (time, span) => {
      const maximumSignificantDigits = 3 + Math.ceil(Math.log10(Math.max(time / span, 1)));
      return duration(time, new Intl.NumberFormat("en-US", { maximumSignificantDigits }));
    };
    this.view = new TimeView({
      total: data.recorded,
      height: AXIS + this.lanes.length * this.pitch,
      unit: "",
      formatTime,
      paint: (drawing) => this.lanes.forEach((lane, i) => this.paintLane(drawing, lane, i)),
      probe: (time, y) => this.probe(time, y),
      overviewCoverage: (pixels) => this.coverage(cores, 0, this.view.total, pixels),
    });
  }

  planeOf(block) {
    return selection.dims(block.op) ? Swimlane.PLANES.length - 1 : this.partOf[block.op];
  }

  between({ blocks }, from, to) {
    const first = firstWhere(blocks, (block) => block.end >= from);
    return blocks.slice(first, firstWhere(blocks, (block) => block.start > to) + 1);
  }

  /** The mean of some lanes, as one row. */
  coverage(lanes, from, to, pixels) {
    const coverage = new Coverage(pixels, 1, Swimlane.PLANES);
    const x = (time) => ((time - from) / (to - from)) * pixels;
    for (const lane of lanes) {
      let free = 0;
      for (const block of this.between(lane, from, to)) {
        const setupPlane = selection.dims(block.op) ? this.planeOf(block) : kernelParts.length;
        const begun = Math.max(block.start - block.setup, free);
        coverage.add(setupPlane, 0, x(begun), x(block.start), 1 / lanes.length);
        coverage.add(this.planeOf(block), 0, x(block.start), x(block.end), 1 / lanes.length);
        free = block.end;
      }
    }
    return coverage;
  }

  paintLane(drawing, lane, number) {
    const { view, pitch } = this;
    const [y, height] = [AXIS + number * pitch, pitch - Math.ceil(pitch / 10)];
    if (number % Math.ceil(12 / pitch) === 0) drawing.text(lane.label, GUTTER - 8, y + height / 2, "right");
    this.coverage([lane], view.from, view.to, view.pixels)
      .paintRows(drawing, GUTTER, y, view.plotWidth, height);
    for (const block of this.between(lane, view.from, view.to)) {
      const [left, right] = [view.xOf(block.start), view.xOf(block.end)];
      if (right - left < 5) continue;
      const colourName = Swimlane.PLANES[this.planeOf(block)];
      drawing.box(left, y, right - left, height, "waiting");
      drawing.labelledBox(left, y, right - left, height, colourName, data.nodes[block.node]);
    }
  }

  probe(time, y) {
    const blocks = this.lanes[Math.floor((y - AXIS) / this.pitch)]?.blocks ?? [];
    const block = blocks[firstWhere(blocks, ({ end }) => end >= time)];
    const slack = (2 * this.view.span) / this.view.plotWidth;
    if (!block || block.start - block.setup > time + slack) return null;
    const { kernel } = data.operators[block.op];
    return {
      lines: [
        data.nodes[block.node],
        `${kernel}: ${duration(block.end - block.start)} on core ${block.core}`,
        `task ${block.task}, ${block.gated ? "gated" : "ready"}: ${duration(block.setup)} of setup`,
      ],
      pick: () => selection.toggle(block.op),
    };
  }

  /** Of an operator that has many layers, shows the one nearest to the middle of the view. */
  showOperator(op) {
    const distance = (block) => Math.abs(block.start + block.end - this.view.from - this.view.to);
    const theirs = data.blocks.filter((block) => block.op === op);
    const { node } = theirs.reduce((best, next) => (distance(next) < distance(best) ? next : best));
    const blocks = theirs.filter((block) => block.node === node);
    const start = blocks.reduce((first, block) => Math.min(first, block.start), Infinity);
    this.view.showWithMargin(start, mostOf(blocks, (block) => block.end));
  }
}

function showSwimlane() {
  const swimlane = new Swimlane();
  const zoom = button("Selected operator", () => swimlane.showOperator(selection.op), { disabled: "" });
  selection.onChange(() => (zoom.disabled = selection.op < 0));
  const setup = { label: "setup", colour: "patching" };
  byId("timeline").append(...swimlane.view.elements(zoom, [...kernelParts, setup]));
}
