// Reads and writes NumPy's .npy files.

import {
  countOf,
  NUMBER_TYPES,
  placeInRecords,
  placesOf,
  readNumbers,
  stridesOf,
  viewOf,
  writeNumbers,
} from "./columns.js";

const NPY_MARK = [0x93, ...new TextEncoder().encode("NUMPY")];
const NPY_KINDS = { b: "bool", i: "int", u: "uint", f: "float" };
const NPY_OTHERS = { c: "complex numbers", O: "Python objects", U: "text", S: "text", M: "dates" };
const PYTHON_TOKEN =
  /u?'((?:[^'\\]|\\.)*)'|"(?:[^"\\]|\\.)*"|,\s*(?=[)\]}])|[()]|True|False|(?<=\d)L/g;
const JSON_TOKENS = { "(": "[", ")": "]", True: "true", False: "false" };

export function isNpy(bytes) {
  return NPY_MARK.every((byte, index) => bytes[index] === byte);
}

/** The header is a Python literal. */
function parseNpyHeader(text) {
  const json = text.replace(PYTHON_TOKEN, (token, quoted) => {
    if (quoted !== undefined) return JSON.stringify(quoted);
    return token.startsWith('"') ? token : (JSON_TOKENS[token] ?? "");
  });
  try {
    const header = JSON.parse(json);
    const sized = header.shape.every((size) => Number.isInteger(size) && size >= 0);
    if (sized && header.descr && typeof header.fortran_order === "boolean") return header;
  } catch {
    // The message below says more than the parser's.
  }
  throw new Error("its header is damaged");
}

/** In the form that the description has for an element. Padding is a record with no fields. */
function npyElement(descr) {
  if (typeof descr === "string") {
    const [, order, kind, bytes] = descr.match(/^([<>|=]?)(\w)(\d*)/) ?? [];
    if (kind === "V") return { itemSize: Number(bytes), fields: [] };
    const dtype = kind === "b" ? "bool" : `${NPY_KINDS[kind]}${8 * bytes}`;
    if (!NUMBER_TYPES[dtype])
      throw new Error(`it holds ${NPY_OTHERS[kind] ?? `the type ${descr}`}`);
    return { dtype, itemSize: Number(bytes), bigEndian: order === ">" };
  }
  const record = { itemSize: 0, fields: [] };
  for (const [name, type, shape = []] of descr) {
    const field = { ...npyElement(type), name, shape, offset: record.itemSize };
    record.fields.push(field);
    record.itemSize += field.itemSize * countOf(shape);
  }
  return record;
}

/** The array's `shape`, and its `columns` with the last axis varying fastest. */
export function readNpy(bytes) {
  const version = bytes[NPY_MARK.length];
  if (version < 1 || version > 3) throw new Error(`it is in version ${version} of the format`);
  const start = version === 1 ? 10 : 12;
  const lengthOf = (view) => (version === 1 ? view.getUint16(8, true) : view.getUint32(8, true));
  const end = start + (bytes.length < start ? 0 : lengthOf(viewOf(bytes)));
  if (bytes.length < end) throw new Error("it is cut short, inside its header");
  const text = new TextDecoder(version === 3 ? "utf-8" : "latin1").decode(
    bytes.subarray(start, end),
  );
  const { descr, shape, fortran_order: fortran } = parseNpyHeader(text);
  const item = npyElement(descr);
  const size = item.itemSize;
  const [data, needed] = [bytes.subarray(end), size * countOf(shape)];
  if (data.length < needed) {
    throw new Error(`it is cut short, with ${data.length} of its ${needed} bytes of data`);
  }
  const strides = fortran ? stridesOf(shape.toReversed(), size).reverse() : stridesOf(shape, size);
  const places = placesOf(item).map((field) => placeInRecords(field, shape, strides));
  return {
    shape,
    columns: places.map((place) => ({ ...place, values: readNumbers(data, place) })),
  };
}

export function npyFile({ dtype, shape, values }) {
  const size = NUMBER_TYPES[dtype][1];
  const descr = `<${dtype[0]}${size}`;
  const sizes = shape.map((each) => `${each},`).join(" ");
  const literal = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${sizes})}`;
  // The data starts at a multiple of 64 bytes.
  const header = `${literal.padEnd(Math.ceil((literal.length + 11) / 64) * 64 - 11)}\n`;
  const data = new Uint8Array(size * values.length);
  writeNumbers(data, { dtype, offset: 0, shape: [values.length], strides: [size] }, values);
  return new Blob([Uint8Array.of(...NPY_MARK, 1, 0), Uint16Array.of(header.length), header, data]);
}
