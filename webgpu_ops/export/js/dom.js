// Text reaches the page only through these, so that names and shaders are never read as HTML.

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** The elements under `root` that have a `data-part`, by that name. */
export function partsOf(root) {
  const found = [...root.querySelectorAll("[data-part]")];
  return Object.fromEntries(found.map((each) => [each.dataset.part, each]));
}

export function shortNumber(value, digits = 3) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (Number.isInteger(value) && Math.abs(value) <= 2 ** 32) return String(value);
  const plain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return plain ? String(Number(value.toPrecision(digits))) : value.toExponential(digits - 2);
}

export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${shortNumber(milliseconds / 1000)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 2 : milliseconds < 100 ? 1 : 0)} ms`;
}
