// Numbers and lists, as the page writes them.

export function shortNumber(value, digits = 3) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (Number.isInteger(value) && Math.abs(value) <= 2 ** 32) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const plain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return plain ? String(rounded) : rounded.toExponential();
}

/** With the fewest digits that give the same float32. */
export function exactNumber(value) {
  const enough = (digits) => Math.fround(value.toPrecision(digits)) === Math.fround(value);
  return shortNumber(value, [1, 2, 3, 4, 5, 6, 7, 8].find(enough) ?? 9);
}

/** With enough digits to tell it from `other`. */
export function numberBeside(value, other) {
  const enough = (digits) => shortNumber(value, digits) !== shortNumber(other, digits);
  return shortNumber(value, [3, 4, 5, 6, 7, 8, 9].find(enough) ?? 7);
}

export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

export function listed(names) {
  const shown = names.length > 4 ? [...names.slice(0, 3), `${names.length - 3} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

export function shapeText(shape) {
  return shape.join(" × ") || "scalar";
}

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${shortNumber(milliseconds / 1000)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 2 : milliseconds < 100 ? 1 : 0)} ms`;
}
