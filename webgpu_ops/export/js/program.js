// Runs an exported recording. export/program.py writes the description and the data.

import { Executor } from "../../backends/browser/js/executor.js";
import { Painter } from "./canvas.js";
import { InputWriter, imageShape, inputFailure, sourcesFirst } from "./inputs.js";
import { atSizes } from "./sizes.js";
import { levelExtent, texelReading, writeTexels } from "./textures.js";
import { decodeTensor } from "./values.js";

// The browser keeps a copy of each upload until the device has it.
const UPLOADS_AHEAD = 16 << 20;
const GRID_FAULT = 3;

function findNamed(tensors, name, kind) {
  const found = tensors.find((each) => each.name === name);
  if (found) return found;
  const names = tensors.map((each) => `"${each.name}"`).join(", ") || "none";
  throw new TypeError(`there is no ${kind} "${name}"; the ${kind}s are ${names}`);
}

/** Sparse weights are many small writes, and each wait for the device is a round trip. */
function* uploadGroups(writes) {
  let group = { commands: [], size: 0 };
  for (const write of writes) {
    group.commands.push({ ...write, at: group.size });
    group.size += write.size;
    if (group.size < UPLOADS_AHEAD) continue;
    yield group;
    group = { commands: [], size: 0 };
  }
  if (group.size) yield group;
}

/** Anything else, such as a Map or an image, would pass for an object with no entries. */
function checkPlain(value, kind) {
  if (Object.prototype.toString.call(value) === "[object Object]") return;
  throw new TypeError(`${kind}s must be a plain object, with each ${kind} under its name`);
}

/** Each method queues all its work before it returns, so calls may overlap and run in order. */
export class Program {
  /** The description and the kept bytes, for the present sizes. */
  description;
  data = null;
  #exported;
  #sizes;
  #ownsDevice;
  #destroyed = false;
  #writer;
  #painter;

  constructor(device, description, { ownsDevice = true } = {}) {
    this.executor = new Executor(device);
    this.#exported = { description, data: new Uint8Array(description.keptBytes) };
    this.#ownsDevice = ownsDevice;
    this.#writer = new InputWriter(device);
    this.#painter = new Painter(this.executor);
    this.#use({ ...this.#exported, sizes: description.sizes });
  }

  /** Rejects with a ShaderError. `changes` replace the shader's source, entry point or constants. */
  compile(index, changes = {}) {
    return this.executor.createPipeline(index, { ...this.description.shaders[index], ...changes });
  }

  /** `at` is from the exported description. The bytes hold at all sizes, and after a reset. */
  setUniform(at, bytes) {
    this.#exported.data.set(bytes, at);
    this.#use(this.#sized(this.#sizes));
  }

  upload(data) {
    let end = 0;
    return this.stream((size) => {
      end += size;
      return data.subarray(end - size, end);
    });
  }

  /** `take(size)` gives the next bytes of the data. Only those that runs need are kept. */
  async stream(take) {
    this.#exported.data = (await take(this.description.keptBytes)).slice();
    await this.reset();
    for (const { commands, size } of uploadGroups(this.description.weights)) {
      const bytes = await take(size);
      this.#checkAlive();
      await this.executor.checked(() => {
        for (const command of commands) this.#fill(command, bytes);
      });
      await this.execute([]);
    }
  }

  /** Gives every tensor the size and the contents that it had when it was exported. */
  async reset(leftAsZeros = []) {
    this.#checkAlive();
    await this.executor.checked(() => {
      this.#adopt({ ...this.#exported, sizes: this.#exported.description.sizes });
      for (const command of this.description.reset) {
        const skipped = command.op === "write" && leftAsZeros.includes(command.buffer);
        if (!skipped) this.#fill(command, this.data);
      }
    });
  }

  /** A tensor whose shape changes starts as it was made, in a new buffer. */
  async resize(sizes) {
    this.#checkAlive();
    const next = this.#next({}, sizes);
    await this.executor.checked(() => this.#adopt(next));
  }

  execute(commands, data = this.data) {
    return this.executor.run({ buffers: [], commands }, data);
  }

  /** `step` names another recording of the export, and `read` the outputs that are wanted. */
  async run(inputs, sizes, { step, read } = {}) {
    this.#outputs(read);
    const started = this.#start(inputs, sizes, step);
    const results = this.results(read);
    // What went wrong first explains the rest.
    await Promise.allSettled([started, results]);
    await started;
    return results;
  }

  /** Reads nothing, so a kernel's fault waits for the next read. */
  async queue(inputs, sizes, { step } = {}) {
    await this.#start(inputs, sizes, step);
  }

  /** Like `queue`, but the application submits it. */
  encode(encoder, inputs, sizes, { step } = {}) {
    if (!(encoder instanceof GPUCommandEncoder)) {
      throw new TypeError(`encoder must be a GPUCommandEncoder, not ${encoder}`);
    }
    const { next, writes } = this.#prepare(inputs, sizes);
    this.executor.resources.lent = true;
    this.#adopt(next);
    for (const { buffer, size, bytes, copy } of writes) {
      const write = { op: "write", buffer, offset: 0, size, at: 0 };
      if (copy) copy(encoder, this.executor.buffers.get(buffer));
      else this.executor.encode(encoder, [write], bytes);
    }
    this.executor.encode(encoder, this.#step(step), this.data);
    // Nothing says when they have been submitted, so the collector frees them.
    this.#writer.staged.length = 0;
  }

  /** The outputs by name. It rejects if a kernel has raised a fault since the last such read. */
  async results(names) {
    this.#checkAlive();
    const { flag } = this.description;
    const outputs = this.#outputs(names);
    const report = { dtype: "int32", length: flag.size / 4, ...flag };
    const values = await this.read([...outputs, report], [{ op: "clear", offset: 0, ...flag }]);
    this.#checkFlag(values.at(-1));
    return Object.fromEntries(outputs.map(({ name }, index) => [name, values[index]]));
  }

  /** Takes entries of the description, and commands to run afterwards. */
  async read(tensors, afterwards = []) {
    const readings = tensors.map((tensor, index) => {
      const { buffer, size, format } = tensor;
      if (format) return texelReading(tensor, this.#extent(tensor), `texels ${index}`);
      const commands = size ? [{ op: "read", buffer, offset: 0, size }] : [];
      return { buffers: [], commands, unpack: (bytes) => bytes };
    });
    const buffers = readings.flatMap((each) => each.buffers);
    const commands = [...readings.flatMap((each) => each.commands), ...afterwards];
    const parts = await this.executor.run({ buffers, commands }, this.data);
    return tensors.map((each, index) =>
      decodeTensor(each, readings[index].unpack(each.size ? parts.shift() : new Uint8Array())),
    );
  }

  /** An application that only draws must still learn of a kernel's fault. */
  async draw(name, canvas) {
    this.#checkAlive();
    const { inputs, outputs, canFault } = this.description;
    const tensor = findNamed([...outputs, ...inputs], name, "tensor");
    await this.#painter.paint(tensor, canvas);
    if (canFault) await this.results([]);
  }

  get buffers() {
    return this.#resources(GPUBuffer);
  }

  get textures() {
    return this.#resources(GPUTexture);
  }

  destroy() {
    this.#destroyed = true;
    this.executor.destroy();
    if (this.#ownsDevice) this.executor.device.destroy();
  }

  #checkAlive() {
    if (!this.#destroyed) return;
    throw new Error(
      `the program was destroyed${this.#ownsDevice ? ", so the device was lost" : ""}`,
    );
  }

  #resources(kind) {
    const { inputs, outputs } = this.description;
    const { buffers } = this.executor;
    const named = [...inputs, ...outputs].map(({ name, buffer }) => [name, buffers.get(buffer)]);
    return Object.fromEntries(named.filter(([, resource]) => resource instanceof kind));
  }

  #outputs(names) {
    const { outputs } = this.description;
    if (names === undefined) return outputs;
    if (!Array.isArray(names)) throw new TypeError(`read takes a list of names, not ${names}`);
    return names.map((name) => findNamed(outputs, name, "output"));
  }

  #step(name) {
    return name === undefined ? this.description.step : this.description.steps[name];
  }

  #extent({ buffer, level }, { buffers } = this.description) {
    return levelExtent(buffers[buffer], level);
  }

  #sized(sizes) {
    const { description, data } = this.#exported;
    const { limits } = this.executor.device;
    return { sizes, ...atSizes(description, data, sizes, limits, this.description) };
  }

  /** A size that is left out follows from an image, or else keeps its value. Null if all do. */
  #next(inputs, sizes) {
    // Without sizes, `batches.map(program.run)` may pass an index here.
    if (Object.keys(this.#sizes).length) checkPlain(sizes ?? {}, "size");
    const implied = this.description.inputs.flatMap(({ name, format, axes = [] }) => {
      const shape = (format && Object.hasOwn(inputs, name) && imageShape(inputs[name])) || [];
      return shape.map((size, axis) => [axes[axis], size]).filter(([axis, size]) => axis && size);
    });
    const given = Object.entries(sizes ?? {}).filter(([, value]) => value !== undefined);
    const wanted = { ...this.#sizes, ...Object.fromEntries([...implied, ...given]) };
    const same = Object.entries(wanted).every(([name, value]) => this.#sizes[name] === value);
    return same ? null : this.#sized(wanted);
  }

  #use({ sizes, description, data }) {
    [this.#sizes, this.description, this.data] = [sizes, description, data];
  }

  /**
   * A new shape gets new memory even at the same length, as work that is encoded but not submitted
   * needs the old. So may the inputs, which `fill` copies before the old is freed.
   */
  #adopt(next, fill = () => {}) {
    if (!next) return fill();
    this.#use(next);
    const { buffers, reshaped = [], refill = [] } = this.description;
    const retired = reshaped.map((id) => this.executor.resources.retire(id));
    for (const [id, spec] of buffers.entries()) this.executor.allocate(id, spec);
    for (const command of refill) this.#fill(command, this.data);
    const filled = fill();
    for (const each of retired) each?.destroy();
    return filled;
  }

  /** Checks all that is given, and changes nothing. */
  #prepare(inputs = {}, sizes) {
    this.#checkAlive();
    checkPlain(inputs, "input");
    const next = this.#next(inputs, sizes);
    const description = next?.description ?? this.description;
    const writes = Object.entries(inputs).map(([name, value]) => {
      const tensor = findNamed(description.inputs, name, "input");
      const write = tensor.format
        ? this.#writer.forTexture(tensor, this.#extent(tensor, description), value)
        : this.#writer.forTensor(tensor, value);
      return { ...tensor, ...write, value, memory: this.executor.buffers.get(tensor.buffer) };
    });
    description.inputs.forEach(({ name, shape }, index) => {
      const reshaped = `${shape}` !== `${this.description.inputs[index].shape}`;
      if (reshaped && !Object.hasOwn(inputs, name)) {
        throw new TypeError(`input "${name}" must be given, as these sizes make it [${shape}]`);
      }
    });
    return { next, writes: sourcesFirst(writes.filter(({ size }) => size)) };
  }

  /** Throws at once for what is wrong with its arguments. */
  #start(inputs, sizes, step) {
    const { next, writes } = this.#prepare(inputs, sizes);
    const written = this.executor.checked(() =>
      this.#adopt(next, () => Promise.all(writes.map((each) => this.#write(each)))),
    );
    for (const texture of this.#writer.staged.splice(0)) texture.destroy();
    return Promise.all([written, this.execute(this.#step(step))]);
  }

  /** Only the device knows of a GPUBuffer or a GPUTexture that is destroyed, or is another's. */
  #write({ name, buffer, bytes, copy }) {
    const { device, buffers } = this.executor;
    if (!copy) return device.queue.writeBuffer(buffers.get(buffer), 0, bytes);
    const copied = this.executor.checked(() => {
      const encoder = device.createCommandEncoder();
      copy(encoder, buffers.get(buffer));
      device.queue.submit([encoder.finish()]);
    });
    return copied.catch((cause) => Promise.reject(inputFailure(name, cause)));
  }

  /** A write or a clear from the description, of a buffer or of a texture's mip level. */
  #fill(command, data) {
    const { op, buffer, offset, size, at, level } = command;
    const { device, buffers } = this.executor;
    const target = buffers.get(buffer);
    if (target instanceof GPUTexture) {
      const bytes = op === "write" ? data.subarray(at, at + size) : new Uint8Array(size);
      writeTexels(device, target, level, this.#extent(command), bytes);
    } else if (op === "write") {
      device.queue.writeBuffer(target, offset, data, at, size);
    } else {
      const encoder = device.createCommandEncoder();
      encoder.clearBuffer(target);
      device.queue.submit([encoder.finish()]);
    }
  }

  /** The report's layout is in runtime/faults.py. */
  #checkFlag([raised, kernel, kind, value, limit]) {
    if (!raised) return;
    const name = this.description.kernelNames[kernel >>> 0] ?? "a kernel";
    const cause =
      kind === GRID_FAULT
        ? `an indirect count of ${value >>> 0} workgroups is past the device's limit of ${limit}`
        : `index ${value} is out of range for size ${limit}`;
    throw new RangeError(`${name}: ${cause}`);
  }
}
