// Controls for a kernel's overrides. They follow its text, where an edit may add or drop one.

import { Control, WGSL_DTYPES } from "./control.js";
import { element } from "./dom.js";
import { overridesIn } from "./wgsl.js";

const WGSL_LITERAL = /^(?:(true)|(false)|(-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)([fhiu]?))$/i;

/** The `value` and `scalar` type of a literal. Any other expression is its own value, as text. */
function literalOf(expression = "none") {
  const [, yes, no, number, suffix] = expression.match(WGSL_LITERAL) ?? [];
  if (yes || no) return { value: yes ? 1 : 0, scalar: "bool" };
  if (!number) return { value: expression };
  const plain = /[.e]/i.test(number) ? "f32" : "i32";
  return {
    value: Number(number),
    scalar: { f: "f32", h: "f16", i: "i32", u: "u32" }[suffix] ?? plain,
  };
}

export class Overrides {
  root = element("div", "controls");
  #exported;
  #onChange;
  #typed = new Map();
  #rows = [];
  #declared = null;

  /** `exported` has the `name`, `key` and `scalar` of each, and its `value` if Python passed one. */
  constructor(exported, onChange) {
    this.#exported = new Map(exported.map((each) => [each.name, each]));
    this.#onChange = onChange;
  }

  /** The names of those that were given another value here. */
  get changed() {
    return this.#rows.filter((row) => this.#differs(row)).map(({ name }) => name);
  }

  /** The names of those whose default was edited in vain, as a value replaces it. */
  replacedDefaults(original) {
    const before = new Map(overridesIn(original).map(({ name, initial }) => [name, initial]));
    return this.#rows
      .filter((row) => row.initial !== before.get(row.name) && this.#given(row) !== undefined)
      .filter((row) => this.#given(row) !== literalOf(row.initial).value)
      .map(({ name }) => name);
  }

  get constants() {
    const pairs = this.#rows.map((row) => [row.key, this.#given(row)]);
    return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
  }

  follow(source) {
    const declared = overridesIn(source);
    if (JSON.stringify(declared) === this.#declared) return;
    this.#declared = JSON.stringify(declared);
    this.#rows = declared.map((each) => this.#row(each));
    this.root.replaceChildren(...this.#rows.map(({ control }) => control.root));
    this.#show();
  }

  reset() {
    this.#typed.clear();
    this.#show();
  }

  #row({ name, id, type, initial }) {
    const known = this.#exported.get(name);
    const scalar = WGSL_DTYPES[type] ? type : (literalOf(initial).scalar ?? known?.scalar ?? "f32");
    const number = /^\d+[iu]?$/.test(id) ? Number.parseInt(id, 10) : known?.key;
    const control = new Control({ name, dtype: WGSL_DTYPES[scalar] }, (value) => {
      this.#typed.set(name, value);
      this.#show();
      this.#onChange();
    });
    return { name, key: id ? number : name, initial, passed: known?.value, control };
  }

  #given({ name, passed }) {
    return this.#typed.get(name) ?? passed;
  }

  #differs({ name, passed, initial }) {
    const before = passed ?? literalOf(initial).value;
    return this.#typed.has(name) && Math.fround(this.#typed.get(name)) !== Math.fround(before);
  }

  #show() {
    for (const row of this.#rows) {
      const from = this.#typed.has(row.name)
        ? "set here"
        : row.passed === undefined
          ? "by default"
          : "from Python";
      const value = this.#given(row) ?? literalOf(row.initial).value;
      row.control.show([value], { note: `override, ${from}`, changed: this.#differs(row) });
    }
  }
}
