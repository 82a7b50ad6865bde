// The outputs: what this browser made, what Python made, and how they compare.

import { decodeTensor } from "../values.js";
import { Card } from "./card.js";
import { columnsOf } from "./columns.js";
import { compare } from "./compare.js";
import { partsOf } from "./dom.js";
import { counted, exactNumber, numberBeside, shortNumber } from "./words.js";

function position(index, shape) {
  let rest = index;
  const reversed = shape.toReversed().map((size) => {
    const place = rest % size;
    rest = Math.floor(rest / size);
    return place;
  });
  return `[${reversed.reverse().join(", ")}]`;
}

function finding({ tensor, check, actual, expected }) {
  const { passed, wrong, nans, error, worst, tolerance, field = "" } = check;
  if (passed && error === 0) return "Identical to Python's.";
  const measure = `${numberBeside(error, tolerance)}, of ${shortNumber(tolerance, 15)} allowed.`;
  if (passed && error > tolerance) return `Within one step of ${tensor.format}.`;
  if (passed) return `Largest error ${measure}`;
  const [ours, theirs] = [actual, expected].map((all) => all.find(({ name }) => name === field));
  const count = expected.reduce((sum, { values }) => sum + values.length, 0);
  const where = theirs.shape.length
    ? `At ${field}${position(worst, theirs.shape)} it`
    : field || "It";
  return (
    `${wrong.toLocaleString("en")} of ${counted(count, "value")} wrong` +
    `${nans ? `, ${nans.toLocaleString("en")} by NaN` : ""}. ${where} ` +
    `is ${exactNumber(ours.values[worst])}; Python has ${exactNumber(theirs.values[worst])}.` +
    `${tolerance && Number.isFinite(error) ? ` Error ${measure}` : ""}`
  );
}

export class Outputs {
  #parts;
  #all;
  #comparable = false;
  #foreign = false;

  constructor(root, outputs, data) {
    this.#parts = partsOf(root);
    this.#all = outputs.map((tensor) => {
      const bytes = data.slice(tensor.expectedAt, tensor.expectedAt + tensor.size);
      const expected = columnsOf(tensor, tensor.shape, decodeTensor(tensor, bytes));
      const card = new Card(this.#parts.outputs, tensor);
      card.styleAfter(expected);
      return { tensor, card, expected, actual: null, shape: tensor.shape, check: null };
    });
    this.#parts.views.addEventListener("change", () => this.#draw());
  }

  /** By name, for the outputs that were compared. */
  get checks() {
    const checked = this.#all.filter(({ check }) => check);
    return Object.fromEntries(checked.map(({ tensor, check }) => [tensor.name, check]));
  }

  /** `comparable` says that Python did the same work, and `foreign` that it had other files. */
  take({ values, shapes }, { comparable, foreign }) {
    this.#all.forEach((output, index) => {
      const { tensor, expected } = output;
      output.shape = shapes[index];
      output.actual = columnsOf(tensor, output.shape, values[tensor.name]);
      const checked = comparable && !tensor.unchecked;
      output.check = checked ? compare(output.actual, expected, tensor) : null;
      if (checked && !output.check.passed) output.card.turnTo(output.check, expected);
    });
    [this.#comparable, this.#foreign] = [comparable, foreign];
    const { view } = this.#parts.views.elements;
    if (!comparable || this.#parts.choices.disabled) view.value = "browser";
    this.#parts.choices.disabled = !comparable;
    this.#draw();
  }

  /** The last pictures stay, so nothing moves. If there are none, Python's are worth seeing. */
  fail() {
    for (const output of this.#all) output.check = null;
    if (this.#all[0].actual) return;
    this.#parts.views.elements.view.value = "python";
    this.#parts.choices.disabled = true;
    this.#draw();
  }

  /** Cards make a claim only while it is `current`. */
  showChecks(current) {
    for (const output of this.#all) {
      const { card, check, tensor } = output;
      if (tensor.unchecked)
        card.judge("", "Not compared", "The export leaves it out of the comparison.");
      else if (!current || !check) card.judge("", "", "");
      else if (check.passed) card.judge("passed", "Matches", finding(output));
      else card.judge("failed", "Differs", finding(output));
    }
  }

  #draw() {
    const { view, fit } = this.#parts.views.elements;
    for (const { tensor, card, actual, expected, shape } of this.#all) {
      const options = { fit: fit.checked, others: (this.#comparable && actual) || expected };
      if (view.value === "python") card.show(expected, tensor.shape, options);
      else if (actual && view.value === "difference") card.showDifference(actual, expected);
      else if (actual) card.show(actual, shape, { ...options, foreign: this.#foreign });
    }
  }
}
