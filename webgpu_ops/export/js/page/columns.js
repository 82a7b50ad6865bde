// Numbers in memory. A column is an array with a `name`, a `dtype`, a `shape` and flat `values`.
// A tensor is one column, and records are one for each field.

/** By NumPy's name: the DataView's word for it, its bytes, and the array that holds its values. */
export const NUMBER_TYPES = {
  bool: ["Uint8", 1, Uint8Array],
  int8: ["Int8", 1, Int8Array],
  int16: ["Int16", 2, Int16Array],
  int32: ["Int32", 4, Int32Array],
  int64: ["BigInt64", 8, Float64Array],
  uint8: ["Uint8", 1, Uint8Array],
  uint16: ["Uint16", 2, Uint16Array],
  uint32: ["Uint32", 4, Uint32Array],
  uint64: ["BigUint64", 8, Float64Array],
  float16: ["Float16", 2, Float32Array],
  float32: ["Float32", 4, Float32Array],
  float64: ["Float64", 8, Float64Array],
};
const FLOAT_OVERFLOWS = { float16: 65520, float32: 2 ** 128 - 2 ** 103 };

export function countOf(shape) {
  return shape.reduce((count, size) => count * size, 1);
}

export function viewOf(bytes) {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** The bytes between neighbours along each axis, where the last varies fastest. */
export function stridesOf(shape, itemSize) {
  return shape.map((_, axis) => itemSize * countOf(shape.slice(axis + 1)));
}

function visitPlaces({ offset, shape, strides }, visit) {
  let index = 0;
  const walk = (axis, at) => {
    if (axis === shape.length) return visit(at, index++);
    for (let step = 0; step < shape[axis]; step++) walk(axis + 1, at + step * strides[axis]);
  };
  walk(0, offset);
}

/** A `place` has a `dtype`, an `offset`, a `shape` and `strides`, and may be `bigEndian`. */
export function readNumbers(bytes, place) {
  const [word, , Values] = NUMBER_TYPES[place.dtype];
  const [view, values] = [viewOf(bytes), new Values(countOf(place.shape))];
  const get = view[`get${word}`].bind(view);
  visitPlaces(place, (at, index) => {
    values[index] = Number(get(at, !place.bigEndian));
  });
  return values;
}

export function writeNumbers(bytes, place, values) {
  const view = viewOf(bytes);
  const set = view[`set${NUMBER_TYPES[place.dtype][0]}`].bind(view);
  visitPlaces(place, (at, index) => set(at, values[index], true));
}

/** Where a field lies in every record of an array. */
export function placeInRecords(field, shape, strides) {
  return { ...field, shape: [...shape, ...field.shape], strides: [...strides, ...field.strides] };
}

/** The places of one record's numbers. A nested field has a name like "a.b". */
export function placesOf({ dtype, fields, bigEndian }) {
  if (!fields) return [{ name: "", dtype, offset: 0, shape: [], strides: [], bigEndian }];
  return fields.flatMap((field) => {
    const strides = stridesOf(field.shape, field.itemSize ?? NUMBER_TYPES[field.dtype][1]);
    return placesOf(field).map((inner) => ({
      ...placeInRecords(inner, field.shape, strides),
      name: inner.name ? `${field.name}.${inner.name}` : field.name,
      offset: field.offset + inner.offset,
    }));
  });
}

/** The columns of an input or an output. `values` are bytes if it holds records. */
export function columnsOf(tensor, shape, values) {
  if (!tensor.fields) return [{ name: "", dtype: tensor.dtype, shape, values }];
  return placesOf(tensor).map((field) => {
    const place = placeInRecords(field, shape, stridesOf(shape, tensor.itemSize));
    return { ...place, values: readNumbers(values, place) };
  });
}

/** `values` in an array for `dtype`. Floats round; any other change is an error. */
export function fitted(values, dtype) {
  const converted = new NUMBER_TYPES[dtype][2](values);
  const overflow = FLOAT_OVERFLOWS[dtype];
  const misfit = values.find((value, index) =>
    overflow
      ? Number.isFinite(value) && Math.abs(value) >= overflow
      : value !== converted[index] || (dtype === "bool" && value > 1),
  );
  if (misfit !== undefined) throw new Error(`${misfit} does not fit ${dtype}`);
  return converted;
}
