// One tensor on the page: its name, its picture, and for an output how it compares with Python's.

import { counted, partsOf, shortNumber } from "./dom.js";
import { draw } from "./picture.js";

function position(index, shape) {
  let rest = index;
  const reversed = shape.toReversed().map((size) => {
    const place = rest % size;
    rest = Math.floor(rest / size);
    return place;
  });
  return `[${reversed.reverse().join(", ")}]`;
}

export class Card {
  #tensor;
  #parts;

  constructor(parent, tensor) {
    this.#tensor = tensor;
    this.root = document.getElementById("card").content.firstElementChild.cloneNode(true);
    this.#parts = partsOf(this.root);
    this.#parts.name.textContent = tensor.name;
    this.#parts.type.textContent = `${tensor.dtype} · ${tensor.shape.join(" × ") || "scalar"}`;
    this.#parts.canvas.setAttribute("aria-label", `A picture of ${tensor.name}`);
    parent.append(this.root);
  }

  /** Without `values`, the card is left blank. */
  show(values) {
    const { canvas, figure, key, low, high, bar, note } = this.#parts;
    const drawn = values?.length > 1;
    canvas.hidden = key.hidden = !drawn;
    figure.hidden = drawn;
    if (!drawn) {
      figure.textContent = values ? (values.length ? shortNumber(values[0], 7) : "empty") : "–";
      return;
    }
    const picture = draw(canvas, values, this.#tensor.shape);
    this.root.style.setProperty("--aspect", picture.aspect);
    canvas.classList.toggle("cells", !picture.line && canvas.width < 256);
    low.textContent = shortNumber(picture.low);
    high.textContent = shortNumber(picture.high);
    note.textContent = picture.note ?? "";
    const stops = picture.colours?.filter((_, level) => level % 15 === 0);
    bar.style.background = stops ? `linear-gradient(90deg, ${stops.map((c) => `rgb(${c})`)})` : "";
    bar.textContent = stops ? "" : "to";
  }

  /** Without `check`, the card makes no claim. */
  judge(check, actual, expected) {
    const { mark, finding } = this.#parts;
    this.root.dataset.state = check ? (check.passed ? "passed" : "failed") : "";
    mark.textContent = check ? (check.passed ? "Matches" : "Differs") : "";
    finding.textContent = check ? this.#finding(check, actual, expected) : "";
  }

  #finding({ passed, wrong, nans, error, worst, tolerance }, actual, expected) {
    if (passed && error === 0) return "Identical to Python's.";
    if (passed) {
      return `Largest error ${error.toExponential(1)}, of ${tolerance.toExponential(0)} allowed.`;
    }
    const { length, shape } = this.#tensor;
    const where = shape.length ? `At ${position(worst, shape)}` : "It";
    return (
      `${wrong.toLocaleString("en")} of ${counted(length, "value")} wrong` +
      `${nans ? `, ${nans.toLocaleString("en")} by NaN` : ""}. ${where} ` +
      `is ${shortNumber(actual[worst], 7)}; Python has ${shortNumber(expected[worst], 7)}.`
    );
  }
}
