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

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

/** Makes a change to the page, and scrolls so that what has the focus stays where it is. */
export function steadily(change) {
  const focused = document.activeElement;
  const { top, bottom } = focused.getBoundingClientRect();
  change();
  const inView = focused !== document.body && bottom > 0 && top < window.innerHeight;
  if (!inView || !focused.checkVisibility()) return;
  window.scrollBy(0, focused.getBoundingClientRect().top - top);
}

export function download(name, blob) {
  const link = Object.assign(element("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
