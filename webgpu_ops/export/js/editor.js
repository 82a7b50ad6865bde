// The list of kernels with their times, and the editor for the chosen one's shader.

import { duration, element, partsOf } from "./dom.js";

const KEYWORDS =
  "alias break case const const_assert continue continuing default else enable fn for if let " +
  "loop override return struct switch var while true false";
const TOKEN_KINDS = {
  comment: /\/\/.*/,
  attribute: /@\w+/,
  keyword: new RegExp(`\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b`),
  type: /\b(?:[fiu]32|f16|bool|array|atomic|ptr|vec[234][fiuh]?|mat[234]x[234][fh]?)\b/,
  number: /\b\d(?:[eEpP][+-]|[\w.])*/,
};
const TOKEN = new RegExp(
  Object.entries(TOKEN_KINDS)
    .map(([kind, pattern]) => `(?<${kind}>${pattern.source})`)
    .join("|"),
  "g",
);

function highlighted(text) {
  const line = element("div", "line");
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(TOKEN_KINDS).find((name) => match.groups[name]);
    line.append(text.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  line.append(text.slice(end));
  return line;
}

export class Editor {
  #parts;
  #chosen;

  /** `onRun` is called when the user asks to run what they have edited. */
  constructor(root, { shaders, step }, onRun) {
    this.#parts = partsOf(root);
    this.kernels = shaders.map(({ name, source }, index) => {
      const calls = step.filter((command) => command.pipeline === index).length;
      const time = element("span", "time");
      // Names are like "matmul (matmul/tiled)" or "blur.wgsl:main".
      const [, brief = name, detail = ""] = name.match(/^(.+?)(?: \(|:)([^:]*?)\)?$/) ?? [];
      const row = element(
        "button",
        "kernel",
        element("span", "name", brief),
        time,
        element("span", "detail", detail),
        element("span", "calls", `×${calls}`),
        element("span", "share"),
      );
      row.title = name;
      row.addEventListener("click", () => this.#choose(this.kernels[index]));
      this.#parts.list.append(row);
      return { name, original: source, source, faults: [], row, time };
    });
    const { text, revert, apply } = this.#parts;
    text.addEventListener("input", () => this.#edit(text.value));
    text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      onRun();
    });
    apply.addEventListener("click", onRun);
    revert.addEventListener("click", () => {
      text.value = this.#chosen.original;
      this.#edit(this.#chosen.original);
      onRun();
    });
    root.hidden = !shaders.length;
    if (shaders.length) this.#choose(this.kernels[0]);
  }

  /** Takes milliseconds for each kernel, or nothing to clear them. */
  showTimes(times) {
    const longest = Math.max(...(times ?? []), Number.MIN_VALUE);
    this.kernels.forEach(({ row, time }, index) => {
      time.textContent = times ? duration(times[index]) : "";
      row.style.setProperty("--share", times ? times[index] / longest : 0);
    });
  }

  /** Shows each kernel's `faults`, and turns to one that has some. */
  showFaults() {
    const faulty = [this.#chosen, ...this.kernels].find((kernel) => kernel?.faults.length);
    for (const { row, faults } of this.kernels) row.classList.toggle("faulty", faults.length > 0);
    if (faulty && faulty !== this.#chosen) this.#choose(faulty);
    else if (this.#chosen) this.#render();
    this.#parts.lines.querySelector(".faulty")?.scrollIntoView({ block: "nearest" });
  }

  #choose(kernel) {
    this.#chosen = kernel;
    for (const { row } of this.kernels) row.setAttribute("aria-pressed", row === kernel.row);
    this.#parts.title.textContent = kernel.name;
    this.#parts.text.value = kernel.source;
    this.#parts.scroller.scrollTo(0, 0);
    this.#render();
  }

  #edit(source) {
    // Lines may have moved, so the old errors would point at the wrong ones.
    Object.assign(this.#chosen, { source, faults: [] });
    this.#render();
  }

  #render() {
    const { source, original, faults, row } = this.#chosen;
    const lines = source.split("\n").map(highlighted);
    for (const { line } of faults) lines[line - 1]?.classList.add("faulty");
    this.#parts.lines.replaceChildren(...lines);
    this.#parts.faults.replaceChildren(
      ...faults.map(({ line, message }) =>
        element("p", "", element("b", "", line ? `Line ${line}` : "Error"), message),
      ),
    );
    this.#parts.revert.disabled = source === original;
    row.classList.toggle("edited", source !== original);
  }
}
