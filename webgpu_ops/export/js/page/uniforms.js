// Controls for a kernel's uniforms. Each dispatch has its own bytes for them.

import { NUMBER_TYPES, readNumbers, stridesOf, writeNumbers } from "./columns.js";
import { Control, WGSL_DTYPES } from "./control.js";
import { element } from "./dom.js";
import { counted } from "./words.js";

/** Whether the work itself sets these bytes, from a tensor or from a size. */
function isSetByWork({ patches = [], sized }, block, offset) {
  return (
    patches.some(
      ([at, start, , , size]) => at === block && start <= offset && offset < start + size,
    ) || sized?.uniforms?.some((each) => each.block === block && each.offset === offset)
  );
}

export class Uniforms {
  root = element("div", "controls");
  #chooser = element("select");
  #rows;

  constructor({ uniforms, moreUniforms }, dispatches, data, onChange) {
    this.#rows = uniforms
      .flatMap((uniform) => this.#split(uniform, dispatches))
      .map((uniform) => this.#row(uniform, dispatches, data, onChange));
    if (this.#rows.length && dispatches.length > 1) {
      const each = dispatches.map((_, index) => new Option(`Dispatch ${index + 1}`));
      this.#chooser.append(new Option(`All ${dispatches.length} dispatches`), ...each);
      this.#chooser.ariaLabel = "Whose uniforms to show";
      this.#chooser.addEventListener("change", () => this.#show());
      this.root.append(this.#chooser);
    }
    this.root.append(...this.#rows.map(({ control }) => control.root));
    if (moreUniforms) {
      this.root.append(
        element("p", "quiet", `${counted(moreUniforms, "more has", "more have")} no control.`),
      );
    }
    this.#show();
  }

  /** The names of those that differ from Python's. */
  get changed() {
    return this.#rows.filter((row) => this.#differs(row)).map(({ name }) => name);
  }

  /** Hands over the values that are new since the last time. */
  writeTo(program) {
    for (const copy of this.#rows.flatMap(({ copies }) => copies)) {
      const { place, values } = copy;
      if (String(values) === copy.written) continue;
      const bytes = new Uint8Array(values.length * place.strides[0]);
      writeNumbers(bytes, { ...place, offset: 0 }, values);
      program.setUniform(place.offset, bytes);
      copy.written = String(values);
    }
  }

  reset() {
    for (const { copies } of this.#rows) for (const copy of copies) copy.values.set(copy.original);
    this.#show();
  }

  /** Leaves out what the work sets. Of a vector, that may be only some numbers. */
  #split({ name, scalar, count, block, offset }, dispatches) {
    const dtype = WGSL_DTYPES[scalar];
    const numbers = Array.from({ length: count }, (_, index) => ({
      name: `${name}[${index}]`,
      dtype,
      count: 1,
      block,
      offset: offset + index * NUMBER_TYPES[dtype][1],
    }));
    const free = numbers.filter((number) =>
      dispatches.every((dispatch) => !isSetByWork(dispatch, block, number.offset)),
    );
    return free.length === count ? [{ name, dtype, count, block, offset }] : free;
  }

  #row({ name, dtype, count, block, offset }, dispatches, data, onChange) {
    const strides = stridesOf([count], NUMBER_TYPES[dtype][1]);
    const copies = dispatches.map(({ uniforms }) => {
      const place = { dtype, offset: uniforms[block][0] + offset, shape: [count], strides };
      const original = readNumbers(data, place);
      return { place, original, values: original.slice(), written: String(original) };
    });
    const control = new Control({ name, dtype, count }, (value, index) => {
      for (const { values } of this.#chosen(copies)) values[index] = value;
      this.#show();
      onChange();
    });
    return { name, copies, control };
  }

  #chosen(copies) {
    const { selectedIndex } = this.#chooser;
    return selectedIndex > 0 ? [copies[selectedIndex - 1]] : copies;
  }

  #differs({ copies }) {
    return copies.some(({ values, original }) => String(values) !== String(original));
  }

  #show() {
    for (const row of this.#rows) {
      const chosen = this.#chosen(row.copies);
      const shown = Array.from(chosen[0].values, (value, index) =>
        chosen.every(({ values }) => Object.is(values[index], value)) ? value : "varies",
      );
      row.control.show(shown, { note: "uniform", changed: this.#differs(row) });
    }
  }
}
