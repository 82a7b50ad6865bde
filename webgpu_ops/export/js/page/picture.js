// Draws a column as its look says, and draws where it differs from Python's.

import { visitErrors } from "./compare.js";
import { finiteRange } from "./look.js";

const MOST_PIXELS = 1536;
// No more than a phone shows, so that the browser has nothing to leave out.
const MOST_DIFFERENCE_PIXELS = 200;
const NOT_FINITE = [255, 0, 200];
const [ABOVE_SCALE, BELOW_SCALE] = [
  [255, 255, 255],
  [128, 128, 128],
];
const RISING = ramp([16, 22, 48], [38, 84, 140], [36, 158, 160], [140, 212, 128], [252, 232, 110]);
// Most values lie near zero, so the colours change fastest there.
const SIGNED = ramp(
  [190, 240, 255],
  [150, 222, 252],
  [84, 176, 240],
  [40, 108, 196],
  [16, 22, 48],
  [190, 72, 56],
  [244, 140, 66],
  [255, 202, 112],
  [255, 232, 160],
);
// By level: equal, then within the tolerance, then wrong, and last NaN or infinity.
const DIFFERENCES = [...RISING.slice(0, 96), ...SIGNED.slice(176), NOT_FINITE];
const [LEAST_TOLERATED, LEAST_WRONG] = [32, 96];

/** 256 colours that pass evenly through the stops. */
function ramp(...stops) {
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map(
      (from, part) => from + (stops[below + 1][part] - from) * (place - below),
    );
  });
}

/** Fills the canvas from `colourAt(x, y)`, which gives nothing for a gap. */
function paint(canvas, width, height, colourAt) {
  const image = new ImageData(width, height);
  const { data } = image;
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at += 4) {
      const colour = colourAt(x, y);
      if (!colour) continue;
      for (let part = 0; part < 3; part++) data[at + part] = colour[part];
      data[at + 3] = colour[3] ?? 255;
    }
  }
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** From 0 to 1 on the look's scale. */
function levelOf(value, { low, high }) {
  return high > low ? (value - low) / (high - low) : 0.5;
}

function heatAt(values, look) {
  const colours = look.signed ? SIGNED : RISING;
  return (index) => {
    if (!Number.isFinite(values[index])) return NOT_FINITE;
    const level = Math.round(255 * levelOf(values[index], look));
    return colours[level] ?? (level > 0 ? ABOVE_SCALE : BELOW_SCALE);
  };
}

function pixelAt(values, look, channels) {
  const colour = [];
  return (index) => {
    for (let part = 0; part < channels; part++) {
      const value = values[index + look.order[part]];
      if (!Number.isFinite(value)) return NOT_FINITE;
      colour[part] = 255 * levelOf(value, look);
    }
    return colour;
  };
}

/** Each column shows the least and the greatest of its values, so no spike is lost. */
function drawLine(canvas, values, look) {
  const [width, height, margin] = [900, 500, 24];
  Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  const columns = Math.min(values.length, width);
  pen.fillStyle = `rgb(${RISING[0]})`;
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = `rgb(${NOT_FINITE})`;
  for (let column = 0; column < columns; column++) {
    const edge = (at) => Math.floor((at * values.length) / columns);
    const some = values.subarray(edge(column), edge(column + 1));
    const x = margin + (column / (columns - 1)) * (width - 2 * margin);
    if (!some.every(Number.isFinite)) pen.fillRect(x - 2, 0, 4, height);
    if (!some.some(Number.isFinite)) continue;
    for (const value of finiteRange(some)) {
      const y = height - margin - levelOf(value, look) * (height - 2 * margin);
      pen.lineTo(x, Math.min(Math.max(y, 2), height - 2));
    }
  }
  Object.assign(pen, { strokeStyle: `rgb(${RISING[170]})`, lineWidth: 4, lineJoin: "round" });
  pen.stroke();
}

/** A large picture skips rows and columns, unless it is to be `whole`, with its alpha. */
export function drawColumn(canvas, { values }, look, mosaic, whole = false) {
  if (look.kind === "line") return drawLine(canvas, values, look);
  const most = whole ? Infinity : MOST_PIXELS;
  const [width, height] = [Math.min(mosaic.width, most), Math.min(mosaic.height, most)];
  const channels = whole && mosaic.channels === 4 ? 4 : 3;
  const colourOf = look.kind === "colours" ? pixelAt(values, look, channels) : heatAt(values, look);
  paint(canvas, width, height, (x, y) => {
    const [column, row] = [(x * mosaic.width) / width, (y * mosaic.height) / height];
    const index = mosaic.indexAt(Math.floor(column), Math.floor(row));
    return index < 0 ? null : colourOf(index);
  });
}

/** Each pixel shows the worst of its values. Returns the largest finite difference. */
export function drawDifference(canvas, actual, expected, output, mosaic) {
  const side = MOST_DIFFERENCE_PIXELS;
  const width = Math.min(mosaic.width, Math.round(side * Math.min(mosaic.aspect, 1)));
  const height = Math.min(mosaic.height, Math.round(side / Math.max(mosaic.aspect, 1)));
  const apart = (index) => Math.abs(actual.values[index] - expected.values[index]);
  let largest = 0;
  visitErrors(actual, expected, output, (index) => {
    if (Number.isFinite(apart(index))) largest = Math.max(largest, apart(index));
  });
  const levels = new Uint8Array(width * height);
  visitErrors(actual, expected, output, (index, _, wrong) => {
    const [x, y] = mosaic.cellOf(index);
    const at =
      Math.floor((y * height) / mosaic.height) * width + Math.floor((x * width) / mosaic.width);
    const level = (wrong ? LEAST_WRONG : LEAST_TOLERATED) + (63 * apart(index)) / largest;
    levels[at] = Math.max(levels[at], Number.isFinite(level) ? level : DIFFERENCES.length - 1);
  });
  paint(canvas, width, height, (x, y) => {
    const level = levels[y * width + x];
    const [column, row] = [(x * mosaic.width) / width, (y * mosaic.height) / height];
    return level || mosaic.indexAt(Math.floor(column), Math.floor(row)) >= 0
      ? DIFFERENCES[level]
      : null;
  });
  return largest;
}

/** A heat map's colours, for CSS. */
export function gradientOf({ signed }) {
  const stops = (signed ? SIGNED : RISING).filter((_, level) => level % 15 === 0);
  return `linear-gradient(90deg, ${stops.map((colour) => `rgb(${colour})`)})`;
}
