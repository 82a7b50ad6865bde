// Runs an exported recording. export/program.py writes the description and the data.

import { Executor } from "../../backends/browser/js/executor.js";

const INTEGER_RANGES = { int32: [-(2 ** 31), 2 ** 31 - 1], uint32: [0, 2 ** 32 - 1], bool: [0, 1] };

/** The typed array that holds a tensor on the device. */
function storedType(dtype) {
  if (dtype !== "float16")
    return { float32: Float32Array, int32: Int32Array }[dtype] ?? Uint32Array;
  if (globalThis.Float16Array) return globalThis.Float16Array;
  throw new Error("This browser lacks Float16Array, which float16 inputs and outputs need.");
}

/** float16 comes out as a Float32Array, and bool as a Uint8Array. */
export function decodeTensor({ dtype, length }, bytes) {
  const stored = new (storedType(dtype))(bytes.buffer, bytes.byteOffset, length);
  if (dtype === "float16") return new Float32Array(stored);
  return dtype === "bool" ? Uint8Array.from(stored, (word) => Number(word !== 0)) : stored;
}

/** Floats round; any other change to a value is an error. */
function encodeTensor({ name, dtype, shape, length, size }, values) {
  if (values?.length !== length || !(Array.isArray(values) || ArrayBuffer.isView(values))) {
    throw new TypeError(`input "${name}" must be a flat array of ${length} values, for [${shape}]`);
  }
  const bytes = new Uint8Array(size);
  const stored = new (storedType(dtype))(bytes.buffer, 0, length);
  if (values instanceof stored.constructor && dtype !== "bool") {
    stored.set(values);
    return bytes;
  }
  const range = INTEGER_RANGES[dtype];
  for (let index = 0; index < length; index++) {
    const numeric = ["number", "bigint", "boolean"].includes(typeof values[index]);
    const value = numeric ? Number(values[index]) : 0;
    stored[index] = value;
    const fits = range
      ? Number.isInteger(value) && value >= range[0] && value <= range[1]
      : Number.isFinite(stored[index]) || !Number.isFinite(value);
    if (!numeric || !fits) {
      throw new RangeError(`input "${name}" holds ${values[index]}, which does not fit ${dtype}`);
    }
  }
  return bytes;
}

/** Opens the best adapter, or says what it lacks. Asks for `wanted` features where it has them. */
export async function openDevice({ features, limits }, wanted = []) {
  if (!globalThis.navigator?.gpu) {
    throw new Error(
      globalThis.isSecureContext === false
        ? "WebGPU is only available over HTTPS, on localhost, or from a file."
        : "This browser lacks WebGPU. Try a current Chrome, Edge, Firefox or Safari.",
    );
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error("This browser offers no WebGPU adapter. Check that it may use the GPU.");
  }
  const lacks = [
    ...features.filter((name) => !adapter.features.has(name)).map((name) => `the feature ${name}`),
    ...Object.entries(limits)
      .filter(([name, needed]) => adapter.limits[name] < needed)
      .map(([name, needed]) => `a ${name} of ${needed} (it has ${adapter.limits[name]})`),
  ];
  if (lacks.length) throw new Error(`This browser's adapter lacks ${lacks.join(", and ")}.`);
  const device = await adapter.requestDevice({
    requiredFeatures: [...features, ...wanted.filter((name) => adapter.features.has(name))],
    requiredLimits: limits,
  });
  return { adapter, device };
}

export class Program {
  #description;
  #data;

  constructor(device, description) {
    this.executor = new Executor(device);
    this.#description = description;
  }

  /** Rejects with a ShaderError. `source` replaces the shader's own. */
  compile(index, source = this.#description.shaders[index].source) {
    return this.executor.createPipeline(index, { ...this.#description.shaders[index], source });
  }

  async upload(data) {
    const { buffers, weights, keptBytes } = this.#description;
    await this.executor.run({ buffers: buffers.entries(), commands: [] }, data);
    // One at a time, because the browser keeps a copy of each until the device has it.
    for (const command of weights) await this.execute([command], data);
    this.#data = data.slice(0, keptBytes);
    await this.reset();
  }

  /** Gives every tensor the contents that it had when it was exported. */
  async reset() {
    await this.execute(this.#description.reset);
  }

  execute(commands, data = this.#data) {
    return this.executor.run({ buffers: [], commands }, data);
  }

  /** Queues all its work before it returns, so calls may overlap. */
  async run(inputs = {}) {
    const { outputs, step, flag } = this.#description;
    const writes = Object.entries(inputs).map(([name, values]) => {
      const tensor = this.#input(name);
      return [tensor, encodeTensor(tensor, values)];
    });
    const written = writes
      .filter(([{ size }]) => size)
      .map(([{ buffer, size }, bytes]) =>
        this.execute([{ op: "write", buffer, offset: 0, size, at: 0 }], bytes),
      );
    const stepped = this.execute([{ op: "clear", offset: 0, ...flag }, ...step]);
    const [[report], values] = await Promise.all([
      this.execute([{ op: "read", offset: 0, ...flag }]),
      this.read(outputs),
      stepped,
      ...written,
    ]);
    this.#checkFlag(report);
    return Object.fromEntries(outputs.map(({ name }, index) => [name, values[index]]));
  }

  async read(tensors) {
    const reads = tensors
      .filter(({ size }) => size)
      .map(({ buffer, size }) => ({ op: "read", buffer, offset: 0, size }));
    const parts = await this.execute(reads);
    return tensors.map((each) => decodeTensor(each, each.size ? parts.shift() : new Uint8Array()));
  }

  #input(name) {
    const { inputs } = this.#description;
    const found = inputs.find((input) => input.name === name);
    if (found) return found;
    const names = inputs.map((input) => `"${input.name}"`).join(", ") || "none";
    throw new TypeError(`there is no input "${name}"; the inputs are ${names}`);
  }

  /** The report's layout is in runtime/faults.py. */
  #checkFlag(report) {
    const [raised, kernel, , index, limit] = new Int32Array(report.buffer);
    if (!raised) return;
    const name = this.#description.kernelNames[kernel >>> 0] ?? "a kernel";
    throw new RangeError(`${name}: index ${index} is out of range for size ${limit}`);
  }
}
