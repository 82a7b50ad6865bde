// Chooses how a column is drawn: the kind of picture, and its scale. Python's values choose for
// both sides, so that a difference between them shows.

import { countOf } from "./columns.js";

const MOST_TILES = 64;
const LEAST_PICTURE = 16;

export function finiteRange(values) {
  let [low, high] = [Infinity, -Infinity];
  for (let index = 0; index < values.length; index++) {
    if (!Number.isFinite(values[index])) continue;
    low = Math.min(low, values[index]);
    high = Math.max(high, values[index]);
  }
  return low > high ? [0, 0] : [low, high];
}

/** The look with a scale that holds all of `ranges`. */
export function rescaled(look, ...ranges) {
  const [low, high] = [Math.min(...ranges.flat()), Math.max(...ranges.flat())];
  const signed = look.kind === "heat" && low < 0 && high > 0;
  const reach = Math.max(-low, high);
  return { ...look, signed, low: signed ? -reach : low, high: signed ? reach : high };
}

/** The value of white, if a `range` can be a picture's. A filter may `overshoot` it. */
function whiteOf([least, most], dtype, overshoot, format) {
  const floats = overshoot ? [1, 255] : [1];
  const whites = dtype.startsWith("float") ? floats : most === 1 && !format ? [1] : [255];
  const room = overshoot ? 0.5 : 0;
  return whites.find((white) => least >= -room * white && most <= (1.01 + room) * white);
}

/** `free` says which axes can change their size. `format` is a texture's. */
export function lookOf({ dtype, shape, values }, free, format) {
  const kept = [...shape.keys()].filter((axis) => shape[axis] > 1 || free[axis]);
  const range = finiteRange(values);
  const large = (axis) => Boolean(format) || free[axis] || shape[axis] >= LEAST_PICTURE;
  const channels = kept.length === 3 && !free[kept[2]] ? shape[kept[2]] : Infinity;
  const interleaved = channels <= 4 && large(kept[0]) && large(kept[1]);
  // What takes any height and any width is most likely made for a visitor's picture.
  const anySize = free[kept[0]] && free[kept[1]];
  const grey = kept.length === 2 && (anySize || format === "r8unorm");
  const white = whiteOf(range, dtype, anySize, format);
  if (white && (grey || (interleaved && channels >= 3))) {
    const order = grey ? [0, 0, 0] : channelOrder(format);
    return { kind: "colours", kept, interleaved, order, low: 0, high: white };
  }
  return rescaled({ kind: kept.length < 2 ? "line" : "heat", kept, interleaved }, range);
}

/** Which channels hold red, green, blue and alpha. */
export function channelOrder(format) {
  return format?.startsWith("bgra") ? [2, 1, 0, 3] : [0, 1, 2, 3];
}

/** How many tiles to put side by side, for a picture that is nearly square and has no holes. */
function tilesAcross(tiles, height, width) {
  const misfit = (across) => {
    const down = Math.ceil(tiles / across);
    const shape = Math.log((across * width) / (down * height) / 1.2);
    return Math.abs(shape) + (4 * (across * down - tiles)) / tiles;
  };
  const choices = Array.from({ length: tiles }, (_, index) => index + 1);
  return choices.reduce((best, each) => (misfit(each) < misfit(best) ? each : best));
}

/** Lays a column out as tiles of cells: one for each matrix or channel, or one for all colours. */
export class Mosaic {
  constructor({ kind, kept, interleaved }, shape) {
    const sizes = [1, 1, ...kept.map((axis) => shape[axis])];
    [this.rows, this.columns] = interleaved ? sizes.slice(-3) : sizes.slice(-2);
    this.channels = interleaved ? sizes.at(-1) : 1;
    this.matrices = kind === "colours" ? 1 : countOf(shape) / (this.rows * this.columns);
    this.tiles = Math.min(this.matrices, MOST_TILES);
    this.across = tilesAcross(this.tiles, this.rows, this.columns);
    const gap = this.tiles > 1 ? Math.ceil(Math.max(this.rows, this.columns) / 48) : 0;
    [this.stepX, this.stepY] = [this.columns + gap, this.rows + gap];
    this.width = this.across * this.stepX - gap;
    this.height = Math.ceil(this.tiles / this.across) * this.stepY - gap;
    // Cells need not be square, and a thin strip would show nothing.
    const [least, most] = kind === "colours" ? [1 / 4, 8] : [interleaved ? 1 / 2 : 1, 3];
    this.aspect = kind === "line" ? 1.8 : Math.min(Math.max(this.width / this.height, least), most);
  }

  /** The index of the value at a cell, or -1 between the tiles. */
  indexAt(x, y) {
    const tile = Math.floor(y / this.stepY) * this.across + Math.floor(x / this.stepX);
    const [row, column] = [y % this.stepY, x % this.stepX];
    if (column >= this.columns || row >= this.rows || tile >= this.tiles) return -1;
    const cell = row * this.columns + column;
    return this.channels > 1 ? cell * this.channels + tile : tile * this.rows * this.columns + cell;
  }

  /** The [x, y] of a value. Matrices that have no tile fall on top of those that do. */
  cellOf(index) {
    const [area, place] = [this.rows * this.columns, Math.floor(index / this.channels)];
    const tile =
      (this.channels > 1 ? index % this.channels : Math.floor(place / area)) % this.tiles;
    return [
      (tile % this.across) * this.stepX + (place % this.columns),
      Math.floor(tile / this.across) * this.stepY + Math.floor((place % area) / this.columns),
    ];
  }
}
