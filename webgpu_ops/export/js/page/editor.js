// The list of kernels with their times, and the editor for the chosen one's shader.

import { download, element, partsOf } from "./dom.js";
import { highlighted } from "./highlight.js";
import { duration } from "./words.js";

export class Editor {
  #parts;
  #kernels;
  #rows;
  #chosen;
  #onEdit;

  /** `onEdit` is called whenever a text changes, and `onRun` when the user asks to run it. */
  constructor(root, kernels, { onEdit, onRun }) {
    this.#parts = partsOf(root);
    this.#kernels = kernels;
    this.#onEdit = onEdit;
    this.#rows = kernels.map((kernel) => this.#row(kernel));
    const { list, text, apply, revert, restore, copy, save } = this.#parts;
    list.append(...this.#rows);
    text.addEventListener("input", () => this.#edited(this.#chosen.edit(text.value)));
    text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      onRun();
    });
    apply.addEventListener("click", onRun);
    revert.addEventListener("click", () => {
      this.#swap(this.#chosen.original, restore);
      onRun();
    });
    restore.addEventListener("click", () => this.#swap(this.#chosen.shelved, apply));
    copy.addEventListener("click", () => this.#copy());
    save.addEventListener("click", () => {
      const name = this.#chosen.title.replace(/\.wgsl(\.j2)?/, "").replace(/[^\p{L}\d_-]+/gu, "-");
      download(`${name}.wgsl`, new Blob([this.#chosen.source]));
    });
    root.hidden = !kernels.length;
    const first = kernels.find((kernel) => kernel.source !== kernel.original);
    if (kernels.length)
      this.#choose(first ?? kernels.find((kernel) => !kernel.builtIn) ?? kernels[0]);
  }

  /** Takes milliseconds for each kernel, or nothing to clear them. */
  showTimes(times) {
    const longest = Math.max(...(times ?? []), Number.MIN_VALUE);
    this.#rows.forEach((row, index) => {
      row.querySelector(".time").textContent = times ? duration(times[index]) : "";
      row.style.setProperty("--share", times ? times[index] / longest : 0);
    });
  }

  /** Shows each kernel's `faults`, and turns to one that has some. */
  showFaults() {
    const faulty = [this.#chosen, ...this.#kernels].find((kernel) => kernel?.faults.length);
    if (faulty && faulty !== this.#chosen) this.#choose(faulty);
    else if (this.#chosen) this.#render();
    const { lines, scroller } = this.#parts;
    const line = lines.querySelector(".faulty");
    const below = line?.offsetTop - scroller.scrollTop;
    if (below < 0 || below > scroller.clientHeight - line?.offsetHeight) {
      scroller.scrollTop = line.offsetTop - scroller.clientHeight / 2;
    }
  }

  #row(kernel) {
    const row = element(
      "button",
      "kernel",
      element("span", "name", kernel.title),
      element("span", "time"),
      element("span", "detail", kernel.detail),
      element("span", "calls", `×${kernel.calls}`),
      element("span", "share"),
    );
    row.title = kernel.name;
    row.addEventListener("click", () => this.#choose(kernel));
    return row;
  }

  #choose(kernel) {
    const { title, scroller, notice, builtInSettings } = this.#parts;
    this.#chosen = kernel;
    title.textContent = kernel.name;
    notice.textContent = "";
    builtInSettings.replaceChildren(...(kernel.builtIn ? [kernel.settings] : []));
    this.#fill(0);
    this.#render();
    scroller.scrollTo(0, 0);
  }

  /** A new value would send the caret to the end. */
  #fill(caret) {
    this.#parts.text.value = this.#chosen.source;
    this.#parts.text.setSelectionRange(caret, caret);
  }

  /** The button that was pressed is then of no use, so the focus goes to `next`. */
  #swap(source, next) {
    const kept = this.#chosen.swap(source);
    this.#fill(this.#parts.text.selectionStart);
    this.#edited(kept);
    next.focus({ preventScroll: true });
  }

  #edited(kept) {
    this.#parts.notice.textContent = kept
      ? ""
      : "This browser will not keep the edit. Download it.";
    this.#render();
    this.#onEdit();
  }

  async #copy() {
    const { text, notice } = this.#parts;
    try {
      await navigator.clipboard.writeText(this.#chosen.source);
      notice.textContent = "Copied.";
    } catch {
      text.focus();
      text.select();
      notice.textContent = "The browser refused to copy. The text is selected for you.";
    }
  }

  #render() {
    const { source, original, shelved, faults } = this.#chosen;
    const lines = source.split("\n").map(highlighted);
    for (const { line } of faults) lines[line - 1]?.classList.add("faulty");
    this.#parts.lines.replaceChildren(...lines);
    this.#parts.faults.replaceChildren(
      ...faults.map(({ line, message }) =>
        element("p", "", element("b", "", lines[line - 1] ? `Line ${line}` : "Error"), message),
      ),
    );
    this.#parts.revert.disabled = source === original;
    this.#parts.restore.disabled = shelved === null;
    this.#kernels.forEach((kernel, index) => {
      const row = this.#rows[index];
      row.ariaPressed = kernel === this.#chosen;
      row.classList.toggle("edited", kernel.source !== kernel.original);
      row.classList.toggle("faulty", kernel.faults.length > 0);
    });
  }
}
