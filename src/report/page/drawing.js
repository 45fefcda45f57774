"use strict";

/**
 * A canvas in CSS pixels that is repainted, once a frame at most, when its width, the colour scheme
 * or the selection changes. `probe(x, y)` may return `lines` for a tooltip and a `pick` for a click.
 */
class Drawing {
  constructor({ height, label, paint, probe = () => null, attributes = {} }) {
    Object.assign(this, { height, paint, probe, pending: false, dragged: false });
    const style = `height: ${height}px`;
    this.canvas = el("canvas", { role: "img", "aria-label": label, style, ...attributes });
    this.pen = this.canvas.getContext("2d");
    new ResizeObserver(() => this.paintNow()).observe(this.canvas);
    darkScheme.addEventListener("change", () => this.repaint());
    selection.onChange(() => this.repaint());

    const under = (event) => this.probe(event.offsetX, event.offsetY);
    this.canvas.addEventListener("pointermove", (event) =>
      tooltip(event, event.buttons ? null : under(event)?.lines));
    this.canvas.addEventListener("pointerleave", (event) => tooltip(event, null));
    this.canvas.addEventListener("click", (event) => {
      if (!this.dragged) under(event)?.pick?.();
    });
  }

  get width() {
    return this.canvas.clientWidth;
  }

  repaint() {
    if (!this.pending) requestAnimationFrame(() => this.paintNow());
    this.pending = true;
  }

  paintNow() {
    this.pending = false;
    this.canvas.width = Math.round(this.width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    this.pen.textBaseline = "middle";
    this.paint(this);
  }

  box(x, y, width, height, colourName) {
    this.pen.fillStyle = colour(colourName);
    this.pen.fillRect(x, y, width, height);
  }

  text(text, x, y, align = "left", colourName = "muted") {
    this.pen.fillStyle = colour(colourName);
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  /** A box with as much of the end of `name` as fits in it. */
  labelledBox(x, y, width, height, colourName, name) {
    this.box(x, y, width > 4 ? width - 1 : width, height, colourName);
    if (width < 14 || height < 11) return;
    const fits = (text) => this.pen.measureText(text).width <= width - 6;
    let text = name.slice(-Math.ceil(width / 4));
    if (text !== name || !fits(text)) {
      while (text && !fits(`…${text}`)) text = text.slice(1);
      if (text.length < 6) return;
      text = `…${text}`;
    }
    this.pen.fillStyle = isDark(colour(colourName)) ? "#fff" : "#111";
    this.pen.textAlign = "left";
    this.pen.fillText(text, x + 3, y + height / 2 + 0.5);
  }
}
