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

/** `varying` says which axes can change their size. `format` is a texture's. */
export function lookOf({ dtype, shape, values }, varying, format) {
  const free = (axis) => varying[axis];
  const kept = [...shape.keys()].filter((axis) => shape[axis] > 1 || free(axis));
  const [least, most] = finiteRange(values);
  const large = (axis) => Boolean(format) || free(axis) || shape[axis] >= LEAST_PICTURE;
  const channels = kept.length === 3 && !free(kept[2]) ? shape[kept[2]] : Infinity;
  const interleaved = channels <= 4 && large(kept[0]) && large(kept[1]);
  const white = dtype.startsWith("float") || (most === 1 && !format) ? 1 : 255;
  if (interleaved && channels >= 3 && least >= 0 && most <= 1.01 * white) {
    const blueFirst = format?.startsWith("bgra");
    return { kind: "colours", kept, interleaved, blueFirst, low: 0, high: white };
  }
  return rescaled({ kind: kept.length < 2 ? "line" : "heat", kept, interleaved }, [least, most]);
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
