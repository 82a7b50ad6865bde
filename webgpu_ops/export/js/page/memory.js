// What the page remembers across a reload. A browser may refuse to store anything.

/** `store` is "localStorage" or "sessionStorage". */
export function recall(store, name) {
  try {
    return JSON.parse(window[store].getItem(memoryKey(name)));
  } catch {
    return null;
  }
}

/** Null forgets it. Returns whether the browser agreed. */
export function remember(store, name, value) {
  try {
    if (value === null) window[store].removeItem(memoryKey(name));
    else window[store].setItem(memoryKey(name), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function memoryKey(name) {
  return `webgpu-ops ${location.pathname} ${name}`;
}
