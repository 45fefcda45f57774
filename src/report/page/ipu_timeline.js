"use strict";

const IPU_PLANES = ["compute", "rearranging", "exchange", "patching", "dimmed"];

/** When each tile does what. A run is one execution of a step, on all tiles. */
class TileClocks {
  constructor({ steps, runs, columns, loops }) {
    Object.assign(this, { steps, runs, columns });
    let barrier = 0;
    runs.forEach((run, i) => {
      const loop = loops.find(({ first, end }) => first <= run.step && run.step < end);
      run.layer = loop ? `layer ${run.iteration}` : "";
      run.op = steps[run.step].op;
      run.isExchange = steps[run.step].phase >= 0;
      run.leader = barrier; // The first run since all clocks last agreed.
      if (run.isExchange) barrier = i + 1;
    });
  }

  /** The stretches of the critical path over which `keyOf(run)` stays the same. */
  stretches(keyOf) {
    const found = [];
    for (const run of this.runs) {
      if (found.at(-1)?.key === keyOf(run)) found.at(-1).end = run.end;
      else found.push({ key: keyOf(run), run, start: run.start, end: run.end });
    }
    return found;
  }

  /** The runs that any tile may be in between two times. */
  runsBetween(from, to) {
    const first = this.runs[firstWhere(this.runs, (run) => run.end > from)];
    const end = firstWhere(this.runs, (run) => this.runs[run.leader].start > to);
    return first ? this.runs.slice(first.leader, end) : [];
  }

  /** The planes of a run's work and of its rows. */
  planesOf(run) {
    const work = run.isExchange ? "patching" : this.steps[run.step].rearranges ? "rearranging" : "compute";
    return [work, "exchange"].map((name) =>
      IPU_PLANES.indexOf(selection.dims(run.op) ? "dimmed" : name));
  }

  /** `tiles` are shared out over `rows`, in order. */
  coverage(from, to, tiles, pixels, rows) {
    const coverage = new Coverage(pixels, rows, IPU_PLANES);
    const scale = pixels / (to - from);
    const rowOf = Int32Array.from(tiles, (_, i) => Math.floor((i * rows) / tiles.length));
    const sharers = new Int32Array(rows);
    for (const row of rowOf) ++sharers[row];
    const clocks = new Float64Array(tiles.length);
    for (const run of this.runsBetween(from, to)) {
      if (this.runs[run.leader] === run) clocks.fill((run.start - from) * scale);
      const [workPlane, rowPlane] = this.planesOf(run);
      const [work, lengths] = [this.columns[run.work], this.columns[run.rows]];
      const release = (run.release - from) * scale;
      for (let i = 0; i < tiles.length; ++i) {
        const row = rowOf[i];
        const weight = 1 / sharers[row];
        coverage.add(workPlane, row, clocks[i], (clocks[i] += work[tiles[i]] * scale), weight);
        if (run.isExchange)
          coverage.add(rowPlane, row, release, release + lengths[tiles[i]] * scale, weight);
      }
    }
    return coverage;
  }

  /** What a tile is doing at a time, with the run that it is in or is waiting for. */
  activity(tile, time) {
    const runs = this.runsBetween(time, time);
    let clock = runs[0]?.start;
    for (const run of runs) {
      const { kernel, phase } = this.steps[run.step];
      const until = (end, what) => {
        const start = clock;
        clock = end;
        return time < end ? { run, what, cycles: end - start } : null;
      };
      const work = this.columns[run.work][tile];
      const found = !run.isExchange ? until(clock + work, kernel)
        : until(clock + work, `patching for phase ${phase}`) ??
          until(run.start + run.path, `waiting for tile ${run.tile}`) ??
          until(run.release, `barrier of phase ${phase}`) ??
          until(run.release + this.columns[run.rows][tile], `exchange, phase ${phase}`) ??
          until(run.end, `waiting for phase ${phase} to end`);
      if (found) return found;
    }
    const run = runs.at(-1);
    return run && { run, what: "finished", cycles: chipCycles - clock };
  }
}

class IpuTimeline {
  static LANE = 20;
  static TILES_TOP = AXIS + 3 * IpuTimeline.LANE + 4;
  static TILES_HEIGHT = 368;

  constructor() {
    this.clocks = new TileClocks(data.timeline);
    this.layers = this.clocks.stretches((run) => run.layer).filter(({ key }) => key);
    this.operators = this.clocks.stretches((run) => `${run.layer} ${run.op}`);
    this.everyTile = Array.from({ length: data.tiles }, (_, tile) => tile);
    this.view = new TimeView({
      total: chipCycles,
      height: IpuTimeline.TILES_TOP + IpuTimeline.TILES_HEIGHT,
      unit: " modelled cycles",
      formatTime: grouped,
      paint: (drawing) => this.paint(drawing),
      probe: (time, y) => this.probe(time, y),
      overviewCoverage: (pixels) =>
        this.clocks.coverage(0, this.view.total, this.everyTile, pixels, 1),
      zoomLanes: (top, bottom) => {
        const at = (y) => (Number.isFinite(y) ? this.tileAt(y) : y);
        this.showTiles(at(top), at(bottom));
      },
    });
    const onchange = () => this.showTiles(...this.tileBoxes.map((box) => box.valueAsNumber || 0));
    this.tileBoxes = ["First tile", "Last tile"].map((label) =>
      el("input", { type: "number", min: 0, max: data.tiles - 1, "aria-label": label, onchange }));
    this.showTiles(0, data.tiles - 1);
    selection.onChange(() => {
      const inView = ({ run, start, end }) =>
        run.op === selection.op && start < this.view.to && end > this.view.from;
      if (!this.operators.some(inView)) this.showOperator(selection.op);
    });
  }

  elements() {
    const parts = partsOf({}).map((p) => (p.label === "waiting" ? { ...p, colour: "waiting" } : p));
    return this.view.elements([
      this.layers.length > 0 && button("One layer", () => this.showNearest(this.layers)),
      el("span", { class: "muted" }, "\u2003Tiles"), this.tileBoxes[0],
      el("span", { class: "muted" }, "to"), this.tileBoxes[1],
    ], parts);
  }

  showTiles(first, last) {
    first = clamp(Math.floor(first), 0, data.tiles - 1);
    last = clamp(Math.floor(last), first, data.tiles - 1);
    this.tiles = this.everyTile.slice(first, last + 1);
    [this.tileBoxes[0].value, this.tileBoxes[1].value] = [first, last];
    this.view.detail.repaint();
  }

  nearest(stretches) {
    const distance = ({ start, end }) => Math.abs(start + end - this.view.from - this.view.to);
    return stretches.reduce((best, next) => (distance(next) < distance(best) ? next : best));
  }

  showNearest(stretches) {
    const { start, end } = this.nearest(stretches);
    this.view.show(start, end);
  }

  showOperator(op) {
    const stretches = this.operators.filter(({ run }) => run.op === op);
    const longest = mostOf(stretches, ({ start, end }) => end - start);
    if (stretches.length === 0) return;
    const { start, end } = this.nearest(stretches.filter((s) => s.end - s.start >= longest / 2));
    this.view.showWithMargin(start, end);
  }

  tileAt(y) {
    const share = (y - IpuTimeline.TILES_TOP) / IpuTimeline.TILES_HEIGHT;
    return this.tiles[clamp(Math.floor(share * this.tiles.length), 0, this.tiles.length - 1)];
  }

  paint(drawing) {
    const { view, clocks } = this;
    const lane = (number, label) => {
      const y = AXIS + number * IpuTimeline.LANE;
      drawing.text(label, GUTTER - 8, y + 9, "right");
      return (start, end, colourName, name) => {
        const [left, right] = [view.xOf(start), view.xOf(end)];
        if (right > left) drawing.labelledBox(left, y, right - left, 18, colourName, name);
      };
    };
    const layerBox = lane(0, this.layers.length > 0 ? "layer" : "");
    for (const { start, end, key, run } of this.layers) {
      const isWide = view.xOf(end) - view.xOf(start) > 60;
      layerBox(start, end, "waiting", isWide ? key : String(run.iteration));
    }

    const operatorBox = lane(1, "operator");
    for (const { start, end, run } of this.operators)
      operatorBox(start, end, run.op === selection.op ? "ink" : "dimmed", data.operators[run.op].name);

    const pathBox = lane(2, "critical path");
    for (const run of clocks.runsBetween(view.from, view.to)) {
      const { kernel, phase } = clocks.steps[run.step];
      const [work, rows] = clocks.planesOf(run).map((plane) => IPU_PLANES[plane]);
      pathBox(run.start, run.start + run.path, work, kernel || "patch");
      pathBox(run.start + run.path, run.release, "waiting", "barrier");
      pathBox(run.release, run.end, rows, `phase ${phase}`);
    }
    this.paintTiles(drawing);
  }

  paintTiles(drawing) {
    const { view, tiles } = this;
    const { TILES_TOP: top, TILES_HEIGHT: height } = IpuTimeline;
    const rows = Math.min(tiles.length, height);
    this.clocks.coverage(view.from, view.to, tiles, view.pixels, rows)
      .paintRows(drawing, GUTTER, top, view.plotWidth, height);
    const pitch = height / tiles.length;
    for (let i = 1; pitch >= 6 && i < tiles.length; ++i)
      drawing.box(GUTTER, Math.round(top + i * pitch), view.plotWidth, 1, "panel");
    for (const tile of roundNumbers(tiles[0], tiles.at(-1), 16)) {
      const y = top + (tile - tiles[0] + 0.5) * pitch;
      drawing.text(`tile ${tile}`, GUTTER - 8, clamp(y, top + 5, top + height - 5), "right");
    }
  }

  probe(time, y) {
    const { clocks } = this;
    const onPath = clocks.runs[firstWhere(clocks.runs, (run) => run.end > time)];
    if (!onPath) return null;
    const laneNumber = Math.floor((y - AXIS) / IpuTimeline.LANE);
    const covering = (stretches) => stretches.find(({ start, end }) => start <= time && time < end);
    const length = ({ start, end }) => `${grouped(end - start)} modelled cycles`;
    if (laneNumber === 0) {
      const layer = covering(this.layers);
      return layer && { lines: [layer.key, length(layer)], pick: () => this.showNearest([layer]) };
    }
    const about = (run, ...lines) => ({
      lines: [data.operators[run.op].name, ...lines, run.layer],
      pick: () => selection.toggle(run.op),
    });
    if (laneNumber === 1) return about(onPath, length(covering(this.operators)));
    if (laneNumber === 2 && time >= onPath.release) {
      const phase = clocks.steps[onPath.step].phase;
      return about(onPath, `exchange, phase ${phase}`, length({ ...onPath, start: onPath.release }));
    }
    const tile = laneNumber === 2 ? onPath.tile : this.tileAt(y);
    const { run, what, cycles } = clocks.activity(tile, time);
    return about(run, `tile ${tile}: ${what}`, `${grouped(cycles)} modelled cycles`);
  }
}

function showTimeline() {
  const timeline = new IpuTimeline();
  byId("timeline").append(...timeline.elements());
  // Many layers side by side are too fine to read, and the overview shows them anyway.
  const firsts = timeline.layers.filter(({ run }) => run.iteration === 0);
  const longest = firsts.sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, 1);
  if (timeline.layers.length > 2) timeline.showNearest(longest);
  return timeline;
}
