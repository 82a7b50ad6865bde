// One input or output on the page: its name, its picture, and for records a table.

import { countOf, placesOf } from "./columns.js";
import { download, element, fromTemplate, partsOf } from "./dom.js";
import { finiteRange, lookOf, Mosaic, rescaled } from "./look.js";
import { npyFile } from "./npy.js";
import { drawColumn, drawDifference, gradientOf } from "./picture.js";
import { exactNumber, numberBeside, shapeText, shortNumber } from "./words.js";

const TABLE_ROWS = 4;
const MOST_LISTED = 8;

/** For each axis its size, or the name of a size that can change. */
export function axesOf({ shape, sized }) {
  return shape.map((size, axis) => {
    const written = sized?.shape?.[axis];
    return typeof written === "string" ? written : size;
  });
}

function numbersText(values, most) {
  const texts = Array.from(values.subarray(0, most), (value) => shortNumber(value, 4));
  return [...texts, ...(values.length > most ? ["…"] : [])].join(", ");
}

export class Card {
  #tensor;
  #looks = [];
  #shown = null;
  #firstRow = 0;
  #redraw = () => {};

  constructor(parent, tensor) {
    this.#tensor = tensor;
    this.root = fromTemplate("card");
    this.parts = partsOf(this.root);
    const { name, canvas, field, saveArray, savePicture } = this.parts;
    name.textContent = tensor.name;
    canvas.ariaLabel = `A picture of ${tensor.name}`;
    field.ariaLabel = `The field of ${tensor.name} to draw`;
    field.append(...placesOf(tensor).map((each) => new Option(each.name)));
    field.hidden = !tensor.fields;
    field.addEventListener("change", () => this.#redraw());
    saveArray.addEventListener("click", () => this.#saveArray());
    savePicture.addEventListener("click", () => this.#savePicture());
    this.#caption(tensor.shape);
    parent.append(this.root);
  }

  /** Takes the columns that choose how all others are drawn. */
  styleAfter(columns) {
    const { format, sized } = this.#tensor;
    const free = (sized?.shape ?? []).map((axis) => typeof axis !== "number");
    this.#looks = columns.map((column) => lookOf(column, free, format));
  }

  /**
   * To `fit` is to take the scale from these values, as `foreign` ones do unless they are colours.
   * A scale of one value makes room for these, and for the `others` that they are set beside.
   */
  show(columns, shape, options = {}) {
    const { fit, foreign, others = columns } = options;
    this.#redraw = () => this.show(columns, shape, options);
    const column = this.#begin(columns, shape);
    if (!column) return;
    const range = finiteRange(column.values);
    let look = this.#looks[this.#field];
    if (fit || (foreign && look.kind !== "colours")) look = rescaled(look, range);
    else if (look.low === look.high) {
      look = rescaled(look, [look.low], range, finiteRange(others[this.#field].values));
    }
    const mosaic = new Mosaic(look, column.shape);
    this.#shown = { column, look, mosaic };
    drawColumn(this.parts.canvas, column, look, mosaic);
    const slack = (look.high - look.low) / 255;
    const beyond = range[0] < look.low - slack || range[1] > look.high + slack;
    const keys = [numberBeside(look.low, look.high), numberBeside(look.high, look.low)];
    this.#finish(mosaic, keys, look.kind === "heat" ? gradientOf(look) : "", [
      beyond &&
        `Off the scale: values go from ${range.map((end) => shortNumber(end)).join(" to ")}.`,
      mosaic.matrices > mosaic.tiles && `The first ${mosaic.tiles} of ${mosaic.matrices} matrices.`,
      column.values.length <= MOST_LISTED && numbersText(column.values, MOST_LISTED),
    ]);
    this.parts.canvas.classList.toggle("cells", look.kind !== "line" && mosaic.width < 256);
    this.parts.savePicture.hidden = look.kind === "line";
  }

  showDifference(actual, expected) {
    this.#redraw = () => this.showDifference(actual, expected);
    const [ours, theirs] = [actual[this.#field], expected[this.#field]];
    if (!this.#begin(actual, this.#tensor.shape)) {
      const [a, b] = [ours.values[0], theirs.values[0]];
      const apart = exactNumber(a === b ? 0 : Math.abs(a - b));
      if (ours.values.length) this.parts.figure.textContent = `${apart} apart`;
    } else {
      const { canvas } = this.parts;
      const mosaic = new Mosaic(this.#looks[this.#field], theirs.shape);
      const largest = drawDifference(canvas, ours, theirs, this.#tensor, mosaic);
      this.#finish(mosaic, ["0", shortNumber(largest)], "", [
        "Orange is wrong; blue is tolerated.",
        mosaic.matrices > mosaic.tiles &&
          `All ${mosaic.matrices} matrices, laid over ${mosaic.tiles}.`,
      ]);
      canvas.classList.add("cells");
    }
    this.parts.saveArray.hidden = true;
  }

  /** Makes the next drawing show the field and the record of a comparison's worst value. */
  turnTo({ field, worst }, columns) {
    if (!field) return;
    const { values } = columns.find(({ name }) => name === field);
    this.parts.field.value = field;
    this.#firstRow = Math.floor(worst / (values.length / countOf(this.#tensor.shape)));
  }

  /** `state` colours the `mark`. */
  judge(state, mark, finding) {
    this.root.dataset.state = state;
    this.parts.mark.textContent = mark;
    this.parts.finding.textContent = finding;
  }

  get #field() {
    return Math.max(this.parts.field.selectedIndex, 0);
  }

  #caption(shape) {
    const { format, dtype, fields } = this.#tensor;
    const type = format ? `${format} texture` : fields ? "records" : dtype;
    this.parts.type.textContent = `${type} · ${shapeText(shape)}`;
  }

  /** Returns the chosen column if it needs a picture, and otherwise writes its value. */
  #begin(columns, shape) {
    const { canvas, key, figure, note, saveArray, savePicture } = this.parts;
    const column = columns[this.#field];
    const drawn = column.values.length > 1;
    this.#caption(shape);
    if (this.#tensor.fields) this.#tabulate(columns, countOf(shape));
    this.#shown = { column };
    canvas.hidden = key.hidden = !drawn;
    figure.hidden = drawn;
    saveArray.hidden = false;
    savePicture.hidden = true;
    if (drawn) return column;
    figure.textContent = column.values.length ? exactNumber(column.values[0]) : "empty";
    note.textContent = "";
    return null;
  }

  #finish({ aspect }, [least, most], gradient, notes) {
    const { low, high, bar, note } = this.parts;
    this.root.style.setProperty("--aspect", aspect);
    [low.textContent, high.textContent] = [least, most];
    bar.style.background = gradient;
    bar.textContent = gradient ? "" : "to";
    note.textContent = notes.filter(Boolean).join(" ");
  }

  #tabulate(columns, count) {
    const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
    const length = Math.min(count, TABLE_ROWS);
    const rows = Array.from({ length }, (_, step) => {
      const index = Math.min(this.#firstRow, count - length) + step;
      const cells = columns.map(({ values }) => {
        const size = values.length / count;
        return numbersText(values.subarray(index * size, (index + 1) * size), 4);
      });
      return row("td", [String(index), ...cells]);
    });
    const head = row("th", ["", ...columns.map(({ name }) => name)]);
    this.parts.table.hidden = false;
    this.parts.table.replaceChildren(element("table", "", head, ...rows));
  }

  #saveArray() {
    const { column } = this.#shown;
    download([this.#tensor.name, column.name, "npy"].filter(Boolean).join("."), npyFile(column));
  }

  #savePicture() {
    const { column, look, mosaic } = this.#shown;
    const canvas = element("canvas");
    drawColumn(canvas, column, look, mosaic, true);
    canvas.toBlob((blob) => {
      if (blob) download(`${this.#tensor.name}.png`, blob);
      else this.parts.note.textContent = "It is too large for a picture. Save it as .npy.";
    });
  }
}
