// Tensors as JavaScript holds them, and as the device does.

const ARRAY_NAMES = {
  float32: "Float32Array",
  float16: "Float16Array",
  int32: "Int32Array",
  uint32: "Uint32Array",
  bool: "Uint32Array",
  // Only textures have these.
  int16: "Int16Array",
  uint16: "Uint16Array",
  int8: "Int8Array",
  uint8: "Uint8Array",
};

/** The typed array that holds a tensor on the device. */
function storedType(dtype) {
  const type = globalThis[ARRAY_NAMES[dtype]];
  if (type) return type;
  throw new Error(`This browser lacks ${ARRAY_NAMES[dtype]}, which ${dtype} tensors need.`);
}

/** A view of an ArrayBuffer or a typed array, or null for anything else. */
export function bytesOf(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (!ArrayBuffer.isView(source)) return null;
  return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
}

/** float16 comes out as a Float32Array, bool as a Uint8Array, and records as their bytes. */
export function decodeTensor({ dtype, length, itemSize }, bytes) {
  if (dtype === "record") return bytes.subarray(0, length * itemSize);
  const stored = new (storedType(dtype))(bytes.buffer, bytes.byteOffset, length);
  if (dtype === "float16") return new Float32Array(stored);
  return dtype === "bool" ? Uint8Array.from(stored, (word) => Number(word !== 0)) : stored;
}

function isNumeric(value) {
  return ["number", "bigint", "boolean"].includes(typeof value);
}

function encodeRecords({ name, length, itemSize, size }, values) {
  const given = bytesOf(values);
  if (given?.length !== length * itemSize) {
    throw new TypeError(
      `input "${name}" must be an ArrayBuffer or a typed array of ${length * itemSize} bytes, ` +
        `for ${length} records of ${itemSize}`,
    );
  }
  const bytes = new Uint8Array(size);
  bytes.set(given);
  return bytes;
}

/** Floats round; any other change to a value is an error. */
export function encodeTensor(tensor, given) {
  const { name, dtype, shape, length, size } = tensor;
  if (dtype === "record") return encodeRecords(tensor, given);
  const values = isNumeric(given) ? [given] : given;
  if (values?.length !== length || !(Array.isArray(values) || ArrayBuffer.isView(values))) {
    const form = length === 1 ? "a number" : `a flat array of ${length} values, for [${shape}]`;
    const advice = tensor.sized ? ". For another shape, give the sizes after the inputs" : "";
    throw new TypeError(`input "${name}" must be ${form}${advice}`);
  }
  const Stored = storedType(dtype);
  if (values instanceof Stored && dtype !== "bool" && values.byteLength === size) {
    return bytesOf(values);
  }
  const bytes = new Uint8Array(size);
  const stored = new Stored(bytes.buffer, 0, length);
  for (let index = 0; index < length; index++) {
    const numeric = isNumeric(values[index]);
    const value = numeric ? Number(values[index]) : 0;
    stored[index] = value;
    const fits = dtype.startsWith("float")
      ? Number.isFinite(stored[index]) || !Number.isFinite(value)
      : stored[index] === value && (dtype !== "bool" || value <= 1);
    if (!numeric || !fits) {
      throw new RangeError(`input "${name}" holds ${values[index]}, which does not fit ${dtype}`);
    }
  }
  return bytes;
}
