// The inputs and the sizes: controls for numbers, and cards that load files.

import { axesOf, Card } from "./card.js";
import { columnsOf, countOf, NUMBER_TYPES } from "./columns.js";
import { Control } from "./control.js";
import { inputFromFile, pictureAxes } from "./files.js";
import { finiteRange } from "./look.js";

/** What white becomes in a picture that is loaded in place of `values`. */
function whiteFor(dtype, values) {
  if (!dtype.startsWith("float")) return dtype === "bool" ? 1 : dtype === "int8" ? 127 : 255;
  const [least, most] = finiteRange(values);
  return least >= 0 && most > 1 && most <= 255 && values.every(Number.isInteger) ? 255 : 1;
}

export class Inputs {
  /** The present value of each size. */
  sizes;
  #exportedSizes;
  #sizeControls;
  #all;
  #onChange;

  /** `onChange` gets a task, which makes a change and says whether it did. */
  constructor({ cards, controls }, { inputs, sizes = {} }, exported, onChange) {
    this.#onChange = onChange;
    this.#exportedSizes = sizes;
    this.sizes = { ...sizes };
    this.#all = inputs.map((tensor, index) => {
      const input = {
        tensor,
        exported: exported[index],
        given: null,
        sent: true,
        shape: tensor.shape,
      };
      const scalar = tensor.length === 1 && !tensor.fields && !tensor.sized;
      return Object.assign(
        input,
        scalar ? this.#control(controls, input) : this.#card(cards, input),
      );
    });
    const fromFiles = inputs.flatMap(axesOf);
    const others = Object.keys(sizes).filter((name) => !fromFiles.includes(name));
    this.#sizeControls = others.map((name) => [name, this.#sizeControl(controls, name)]);
    this.reset();
  }

  /** The names of the inputs and sizes that differ from Python's. */
  get changed() {
    const sizes = Object.keys(this.sizes).filter(
      (name) => this.sizes[name] !== this.#exportedSizes[name],
    );
    const inputs = this.#all.filter(({ given }) => given).map(({ tensor }) => tensor.name);
    return [...inputs, ...sizes];
  }

  get hasFiles() {
    return this.#all.some(({ card, given }) => card && given);
  }

  /** The values for the next run. The work may change an input, so only a `first` run gets all. */
  take(first) {
    const due = this.#all.filter(({ given, sent }) => (first ? given : !sent));
    for (const input of this.#all) input.sent = true;
    return Object.fromEntries(due.map((each) => [each.tensor.name, each.given ?? each.exported]));
  }

  /** Takes the inputs' entries at the present sizes. One that does not fit them holds zeros. */
  follow(entries) {
    this.#all.forEach((input, index) => {
      const { shape } = entries[index];
      if (String(shape) === String(input.shape)) return;
      const { dtype, itemSize } = input.tensor;
      const exported = String(shape) === String(input.tensor.shape);
      const zeros = itemSize
        ? new Uint8Array(countOf(shape) * itemSize)
        : new NUMBER_TYPES[dtype][2](countOf(shape));
      this.#give(
        input,
        exported ? null : zeros,
        shape,
        exported ? "" : "Zeros, as its size has changed.",
      );
    });
  }

  reset() {
    this.sizes = { ...this.#exportedSizes };
    for (const input of this.#all) this.#give(input, null, input.tensor.shape, "");
    for (const [name, control] of this.#sizeControls)
      control.show([this.sizes[name]], { note: "size" });
  }

  #give(input, values, shape, remark) {
    const { tensor, exported, card, control } = input;
    const same =
      String(shape) === String(tensor.shape) &&
      values?.every((value, index) => Object.is(value, exported[index]));
    Object.assign(input, { given: same ? null : values, shape, sent: false });
    const shown = input.given ?? exported;
    control?.show(shown, { changed: Boolean(input.given) });
    card?.show(columnsOf(tensor, shape, shown), shape, { foreign: Boolean(input.given) });
    card?.judge("", input.given ? "Changed" : "", remark);
  }

  #control(parent, input) {
    const control = new Control(input.tensor, (value) => {
      this.#give(input, [value], input.shape, "");
      this.#onChange();
    });
    parent.append(control.root);
    return { control };
  }

  #sizeControl(parent, name) {
    const control = new Control({ name, dtype: "uint32" }, (value) => {
      this.sizes[name] = value;
      control.show([value], { note: "size", changed: value !== this.#exportedSizes[name] });
      this.#onChange(() => true);
    });
    parent.append(control.root);
    return control;
  }

  #card(parent, input) {
    const { tensor, exported } = input;
    const card = new Card(parent, tensor);
    card.styleAfter(columnsOf(tensor, tensor.shape, exported));
    const { loader, loaderText, file, saves, finding } = card.parts;
    const takesPictures = pictureAxes(tensor, axesOf(tensor));
    loader.hidden = !tensor.length && !tensor.sized;
    saves.hidden = true;
    finding.ariaLive = "polite";
    loaderText.textContent = takesPictures ? "Load a picture or .npy" : "Load .npy";
    file.accept = takesPictures ? "image/*,.npy" : ".npy";
    file.ariaLabel = `Load ${tensor.name} from a file`;
    const load = ([chosen]) => chosen && this.#onChange(() => this.#load(input, chosen));
    file.addEventListener("change", () => {
      load(file.files);
      // Or choosing the same file again would do nothing.
      file.value = "";
    });
    card.root.addEventListener("dragover", (event) => event.preventDefault());
    card.root.addEventListener("drop", (event) => {
      event.preventDefault();
      load(event.dataTransfer.files);
    });
    return { card };
  }

  async #load(input, file) {
    const { tensor, exported, card } = input;
    const [axes, white] = [axesOf(tensor), whiteFor(tensor.dtype, exported)];
    const present = axes.map((axis, index) =>
      typeof axis === "string" ? axis : input.shape[index],
    );
    try {
      const { values, sizes, remarks } = await inputFromFile(file, { ...tensor, white }, present);
      this.sizes = { ...this.sizes, ...Object.fromEntries(sizes) };
      const shape = present.map((axis) => sizes.get(axis) ?? axis);
      this.#give(input, values, shape, `${[file.name, ...remarks].join(", ")}.`);
      return true;
    } catch ({ message }) {
      card.judge("failed", "Not loaded", `${file.name}: ${message}.`);
      return false;
    }
  }
}
