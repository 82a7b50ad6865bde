// Draws a tensor: as colours if its last axis is RGB or RGBA, as a line if it has one axis, and
// otherwise as a heat map of each of its matrices.

const MOST_PIXELS = 1024;
const MOST_TILES = 64;
const NOT_FINITE = [255, 0, 200];
const RISING = ramp([16, 22, 48], [38, 84, 140], [36, 158, 160], [140, 212, 128], [252, 244, 170]);
// Most values lie near zero, so the colours change fastest there.
const SIGNED = ramp(
  [214, 246, 255],
  [150, 222, 252],
  [84, 176, 240],
  [40, 108, 196],
  [16, 22, 48],
  [190, 72, 56],
  [244, 140, 66],
  [255, 202, 112],
  [255, 242, 196],
);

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

function finiteRange(values) {
  let [low, high] = [Infinity, -Infinity];
  for (let index = 0; index < values.length; index++) {
    if (!Number.isFinite(values[index])) continue;
    low = Math.min(low, values[index]);
    high = Math.max(high, values[index]);
  }
  return low > high ? [0, 0] : [low, high];
}

/** Fills the canvas from `colourAt(x, y)`, skipping rows and columns of a large picture. */
function paint(canvas, width, height, colourAt) {
  canvas.width = Math.min(width, MOST_PIXELS);
  canvas.height = Math.min(height, MOST_PIXELS);
  const image = new ImageData(canvas.width, canvas.height);
  const { data, width: columns, height: rows } = image;
  for (let y = 0, at = 0; y < rows; y++) {
    const row = Math.floor((y * height) / rows);
    for (let x = 0; x < columns; x++, at += 4) {
      const colour = colourAt(Math.floor((x * width) / columns), row);
      if (!colour) continue;
      for (let part = 0; part < 3; part++) data[at + part] = colour[part];
      data[at + 3] = 255;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function drawColours(canvas, values, [height, width, channels], full) {
  paint(canvas, width, height, (x, y) => {
    const at = (y * width + x) * channels;
    const colour = [values[at], values[at + 1], values[at + 2]].map((part) => (part * 255) / full);
    return colour.every(Number.isFinite) ? colour : NOT_FINITE;
  });
}

function drawMatrices(canvas, values, [height, width], { low, high, colours }) {
  const tiles = Math.min(values.length / (height * width), MOST_TILES);
  const gap = tiles > 1 ? Math.ceil(Math.max(height, width) / 48) : 0;
  const misfit = (across) => {
    const down = Math.ceil(tiles / across);
    const shape = Math.log((across * width) / (down * height) / 1.2);
    return Math.abs(shape) + (4 * (across * down - tiles)) / tiles;
  };
  const choices = Array.from({ length: tiles }, (_, index) => index + 1);
  const across = choices.reduce((best, each) => (misfit(each) < misfit(best) ? each : best));
  const [stepX, stepY] = [width + gap, height + gap];
  const [allX, allY] = [across * stepX - gap, Math.ceil(tiles / across) * stepY - gap];
  paint(canvas, allX, allY, (x, y) => {
    const tile = Math.floor(y / stepY) * across + Math.floor(x / stepX);
    if (x % stepX >= width || y % stepY >= height || tile >= tiles) return null;
    const value = values[(tile * height + (y % stepY)) * width + (x % stepX)];
    if (!Number.isFinite(value)) return NOT_FINITE;
    return colours[Math.round((255 * (value - low)) / (high - low || 1))];
  });
  // Cells need not be square, and a thin strip would show nothing.
  return Math.min(Math.max(allX / allY, 1), 3);
}

/** Each column shows the least and the greatest of its values, so no spike is lost. */
function drawLine(canvas, values, [low, high]) {
  const [width, height, margin] = [900, 500, 24];
  Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  const level = (value) => (high > low ? (value - low) / (high - low) : 0.5);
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
      pen.lineTo(x, height - margin - level(value) * (height - 2 * margin));
    }
  }
  Object.assign(pen, { strokeStyle: `rgb(${RISING[170]})`, lineWidth: 4, lineJoin: "round" });
  pen.stroke();
  return width / height;
}

/** Needs two values or more. Returns the picture's `aspect`, and what its key should show. */
export function draw(canvas, values, shape) {
  const axes = shape.filter((size) => size > 1);
  const [least, most] = finiteRange(values);
  if (axes.length === 1) {
    return { aspect: drawLine(canvas, values, [least, most]), low: least, high: most, line: true };
  }
  const full = values instanceof Float32Array || most <= 1 ? 1 : 255;
  const pixels = axes.length === 3 && [3, 4].includes(axes[2]) && Math.min(axes[0], axes[1]) >= 16;
  if (pixels && least >= 0 && most <= 1.01 * full) {
    drawColours(canvas, values, axes, full);
    return { aspect: axes[1] / axes[0], low: least, high: most };
  }
  const reach = Math.max(-least, most);
  const scale =
    least < 0 && most > 0
      ? { low: -reach, high: reach, colours: SIGNED }
      : { low: least, high: most, colours: RISING };
  const tiles = values.length / (axes.at(-1) * axes.at(-2));
  const note = tiles > MOST_TILES ? `first ${MOST_TILES} of ${tiles} matrices` : "";
  return { aspect: drawMatrices(canvas, values, axes.slice(-2), scale), note, ...scale };
}
