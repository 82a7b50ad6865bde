// A labelled row of boxes, one for each number of a scalar or a vector.

import { fitted } from "./columns.js";
import { element } from "./dom.js";
import { exactNumber } from "./words.js";

export const WGSL_DTYPES = {
  f32: "float32",
  f16: "float16",
  i32: "int32",
  u32: "uint32",
  bool: "bool",
};

export class Control {
  #dtype;
  #boxes;
  #slider = null;
  #note = element("span", "quiet note");
  #problem = element("span", "problem");

  /** `onChange(value, index)` gets only values that fit `dtype`. A `range` adds a slider. */
  constructor({ name, dtype, count = 1, range = null }, onChange) {
    this.#dtype = dtype;
    this.#boxes = Array.from({ length: count }, (_, index) => {
      const box = element("input");
      box.type = dtype === "bool" ? "checkbox" : "number";
      box.step = dtype.startsWith("float") ? "any" : 1;
      box.ariaLabel = count > 1 ? `${name}[${index}]` : name;
      box.addEventListener("change", () => this.#take(box, index, onChange));
      return box;
    });
    this.root = element(
      "div",
      count > 1 ? "control vector" : "control",
      element("span", "label", element("span", "name", name), this.#note),
      element("span", "boxes", ...this.#boxes),
    );
    if (range) this.#addSlider(name, range, onChange);
    this.#problem.ariaLive = "polite";
    this.root.append(this.#problem);
  }

  /** A value may be text, which stands in the empty box. */
  show(values, { note = "", changed = false } = {}) {
    this.#boxes.forEach((box, index) => {
      const value = values[index];
      const text = typeof value === "string" ? value : exactNumber(value);
      if (this.#dtype === "bool") {
        Object.assign(box, { checked: value === 1, indeterminate: typeof value === "string" });
      } else {
        Object.assign(box, { value: Number.isFinite(value) ? text : "", placeholder: text });
      }
      box.ariaInvalid = null;
    });
    if (this.#slider) this.#slider.value = values[0];
    this.#note.textContent = note;
    this.#problem.textContent = "";
    this.root.classList.toggle("changed", changed);
  }

  #addSlider(name, [min, max], onChange) {
    // A round step, with at least a hundred of them.
    const fine = Number(`1e${Math.floor(Math.log10((max - min) / 100))}`);
    const step = this.#dtype.startsWith("float") ? fine : 1;
    this.#slider = Object.assign(element("input"), { type: "range", min, max, step });
    this.#slider.ariaLabel = name;
    this.#slider.addEventListener("input", () => this.#take(this.#slider, 0, onChange));
    this.root.append(this.#slider);
  }

  #take(box, index, onChange) {
    let value = box.type === "checkbox" ? Number(box.checked) : box.valueAsNumber;
    try {
      if (Number.isNaN(value)) throw new Error("It needs a number");
      [value] = fitted([value], this.#dtype);
    } catch ({ message }) {
      box.ariaInvalid = true;
      this.#problem.textContent = `${message}, so the last value stays.`;
      return;
    }
    onChange(value, index);
  }
}
