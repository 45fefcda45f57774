"use strict";

const GUTTER = 86;
const AXIS = 20;

/**
 * A window on a run that can be moved and zoomed, under an overview of all of it. The owner paints
 * the lanes of `detail`, and gives `overviewCoverage(pixels)` for the chart above.
 */
class TimeView {
  constructor({ total, height, unit, formatTime, paint, probe, overviewCoverage, zoomLanes }) {
    Object.assign(this, { unit, formatTime, overviewCoverage, zoomLanes, box: null });
    this.total = Math.max(total, 1);
    this.readout = el("output");
    this.overview = new Drawing({
      height: 44,
      label: "The whole run",
      attributes: { class: "overview" },
      paint: () => this.paintOverview(),
    });
    this.detail = new Drawing({
      height,
      label: "Timeline",
      attributes: { class: "detail", tabindex: 0 },
      paint: () => {
        paint(this.detail);
        this.paintAxis();
      },
      probe: (x, y) => (x < GUTTER || y < AXIS ? null : probe(this.timeAt(x), y)),
    });
    this.show(0, this.total);
    this.listenToDetail();
    this.listenToOverview();
  }

  /** The view's elements, with the owner's `controls` among its buttons. */
  elements(controls, parts) {
    const wholeRun = () => {
      this.zoomLanes?.(-Infinity, Infinity);
      this.show(0, this.total);
    };
    return [
      el("div", { class: "toolbar" },
        button("−", () => this.zoom(2), { "aria-label": "Zoom out" }),
        button("+", () => this.zoom(0.5), { "aria-label": "Zoom in" }),
        button("Whole run", wholeRun), controls, this.readout),
      this.overview.canvas,
      this.detail.canvas,
      el("div", { class: "toolbar" },
        el("span", { class: "muted" },
          "Drag to move, Shift-drag or Ctrl-scroll to zoom, click to select an operator."),
        legend(parts)),
    ];
  }

  get span() {
    return this.to - this.from;
  }

  get plotWidth() {
    return Math.max(this.detail.width - GUTTER, 1);
  }

  /** The device pixels across the plot. */
  get pixels() {
    return Math.ceil(this.plotWidth * Math.min(devicePixelRatio, 2));
  }

  xOf(time) {
    return GUTTER + clamp((time - this.from) / this.span, 0, 1) * this.plotWidth;
  }

  timeAt(x) {
    return this.from + ((x - GUTTER) / this.plotWidth) * this.span;
  }

  show(from, to) {
    const span = clamp(to - from, Math.min(50, this.total), this.total);
    this.from = clamp(from, 0, this.total - span);
    this.to = this.from + span;
    const [start, end] = [this.from, this.to].map((time) => this.formatTime(time, span));
    this.readout.textContent = `${start} to ${end}${this.unit}`;
    this.detail.repaint();
    this.overview.repaint();
  }

  showWithMargin(from, to) {
    this.show(from - (to - from) / 8, to + (to - from) / 8);
  }

  zoom(factor, about = this.from + this.span / 2) {
    factor = Math.max(factor, 50 / this.span);
    this.show(about - (about - this.from) * factor, about + (this.to - about) * factor);
  }

  move(time) {
    this.show(this.from + time, this.to + time);
  }

  paintAxis() {
    const { detail } = this;
    for (const time of roundNumbers(this.from, this.to, this.plotWidth / 130)) {
      detail.box(this.xOf(time), 3, 1, AXIS - 4, "barrier");
      if (this.xOf(time) < detail.width - 60)
        detail.text(this.formatTime(time, this.span), this.xOf(time) + 4, 9);
    }
    if (!this.box) return;
    const [x0, y0, x1, y1] = this.box;
    detail.pen.strokeStyle = colour("ink");
    detail.pen.strokeRect(x0, y0, x1 - x0, y1 - y0);
  }

  paintOverview() {
    const { overview, plotWidth } = this;
    const key = `${this.pixels} ${selection.op}`;
    if (this.whole?.key !== key) this.whole = { key, coverage: this.overviewCoverage(this.pixels) };
    this.whole.coverage.paintStacked(overview, GUTTER, 2, plotWidth, overview.height - 4);
    overview.text("whole run", GUTTER - 8, overview.height / 2, "right");
    if (this.span === this.total) return;
    const [left, right] = [this.from, this.to].map((t) => GUTTER + (t / this.total) * plotWidth);
    overview.pen.globalAlpha = 0.45;
    overview.box(GUTTER, 0, left - GUTTER, overview.height, "panel");
    overview.box(right, 0, overview.width - right, overview.height, "panel");
    overview.pen.globalAlpha = 1;
    overview.pen.strokeStyle = colour("ink");
    overview.pen.lineWidth = 1.5;
    overview.pen.strokeRect(left, 1, right - left, overview.height - 2);
  }

  listenToDetail() {
    const { detail } = this;
    let press = null;
    const listeners = {
      pointerdown: (event) => {
        press = { x: event.offsetX, y: event.offsetY, from: this.from, zooms: event.shiftKey };
        detail.dragged = false;
        detail.canvas.setPointerCapture(event.pointerId);
      },
      pointermove: (event) => {
        detail.dragged ||= press !== null && Math.abs(event.offsetX - press.x) > 3;
        if (!press || !detail.dragged) return;
        if (press.zooms) this.box = [press.x, press.y, event.offsetX, event.offsetY];
        const moved = press.zooms ? 0 : this.timeAt(press.x) - this.timeAt(event.offsetX);
        this.move(press.from + moved - this.from);
      },
      lostpointercapture: () => {
        press = null;
        if (!this.box) return;
        const [x0, y0, x1, y1] = this.box;
        this.box = null;
        if (Math.abs(y1 - y0) > 12) this.zoomLanes?.(Math.min(y0, y1), Math.max(y0, y1));
        this.show(this.timeAt(Math.min(x0, x1)), this.timeAt(Math.max(x0, x1)));
      },
      // A pinch arrives as a wheel with Ctrl held. A plain wheel is left to scroll the page.
      wheel: (event) => {
        if (event.ctrlKey || event.metaKey)
          this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.timeAt(event.offsetX));
        else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
          this.move((event.deltaX / this.plotWidth) * this.span);
        else return;
        event.preventDefault();
      },
      keydown: (event) => {
        if (event.ctrlKey || event.metaKey || event.altKey) return;
        const factor = { "+": 0.5, "=": 0.5, "-": 2, w: 0.5, s: 2 }[event.key];
        const step = { ArrowLeft: -1, ArrowRight: 1, a: -1, d: 1 }[event.key];
        if (factor) this.zoom(factor);
        if (step) this.move((step * this.span) / 5);
      },
    };
    for (const [type, listener] of Object.entries(listeners))
      detail.canvas.addEventListener(type, listener, { passive: false });
  }

  listenToOverview() {
    const { canvas } = this.overview;
    const centre = (event) => {
      const time = ((event.offsetX - GUTTER) / this.plotWidth) * this.total;
      const span = this.span === this.total ? this.total / 10 : this.span;
      this.show(time - span / 2, time + span / 2);
    };
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      centre(event);
    });
    canvas.addEventListener("pointermove", (event) => event.buttons && centre(event));
  }
}
