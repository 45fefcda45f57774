"use strict";

/**
 * How much of each pixel is covered by each colour. A run has far more spans than the screen has
 * pixels, and blending them by area shows each in its true share.
 */
class Coverage {
  constructor(width, height, colourNames) {
    Object.assign(this, { width, height, colourNames });
    this.planes = colourNames.map(() => new Float32Array(width * height));
  }

  /** Covers a row from pixel `from` to pixel `to`, which need not be whole. */
  add(planeNumber, row, from, to, weight = 1) {
    from = from > 0 ? from : 0;
    to = to < this.width ? to : this.width;
    if (to <= from) return;
    const plane = this.planes[planeNumber];
    const base = row * this.width;
    for (let x = from | 0; x < to; ++x)
      plane[base + x] += weight * ((to < x + 1 ? to : x + 1) - (from > x ? from : x));
  }

  /** Stretches the rows over a rectangle. */
  paintRows(drawing, x, y, width, height) {
    const image = new ImageData(this.width, this.height);
    const pixels = image.data;
    const background = channelsOf(colour("waiting"));
    const tints = Float32Array.from(this.colourNames.flatMap((name) =>
      channelsOf(colour(name)).map((value, channel) => value - background[channel])));
    const { planes } = this;
    for (let i = 0; i < this.width * this.height; ++i) {
      let red = background[0];
      let green = background[1];
      let blue = background[2];
      for (let p = 0; p < planes.length; ++p) {
        const covered = planes[p][i];
        if (covered === 0) continue;
        red += covered * tints[3 * p];
        green += covered * tints[3 * p + 1];
        blue += covered * tints[3 * p + 2];
      }
      pixels[4 * i] = red;
      pixels[4 * i + 1] = green;
      pixels[4 * i + 2] = blue;
      pixels[4 * i + 3] = 255;
    }
    const sheet = el("canvas", { width: this.width, height: this.height });
    sheet.getContext("2d").putImageData(image, 0, 0);
    drawing.pen.imageSmoothingEnabled = false;
    drawing.pen.drawImage(sheet, x, y, width, height);
  }

  /** Draws the first row as a chart, with the colours stacked from the bottom. */
  paintStacked(drawing, x, y, width, height) {
    drawing.box(x, y, width, height, "waiting");
    const step = width / this.width;
    const tops = new Float32Array(this.width).fill(y + height);
    this.planes.forEach((plane, p) => {
      for (let i = 0; i < this.width; ++i) {
        tops[i] -= plane[i] * height;
        if (plane[i] > 0)
          drawing.box(x + i * step, tops[i], step, plane[i] * height, this.colourNames[p]);
      }
    });
  }
}
