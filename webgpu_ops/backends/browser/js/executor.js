// Runs webgpu-ops' commands on a GPUDevice. The Chromium backend, exported pages and exported
// modules all use it. commands.py writes what it reads.

const OFFSET_ALIGNMENT = 256;
const ARENA_BYTES = 2 << 20;
const CACHED_BIND_GROUPS = 8192;
const SHARED_STAGING_BYTES = 16 << 20;
const MOST_QUERIES = 4096;
const TIMESTAMP_BYTES = 16;
const ERROR_SCOPES = ["validation", "internal", "out-of-memory"];

/** WGSL that does not compile. Each of `faults` has a `message`, and a `line` (0 if unknown). */
export class ShaderError extends Error {
  constructor(faults) {
    super(faults.map((fault) => fault.message).join("; "));
    this.name = "ShaderError";
    this.faults = faults;
  }
}

export class OutOfMemoryError extends Error {
  constructor(cause) {
    super(`the device ran out of memory: ${cause}`);
    this.name = "OutOfMemoryError";
  }
}

function roundUp(size, step) {
  return Math.ceil(size / step) * step;
}

/** Buffers and pipelines go by numbers that the caller chooses. */
export class Executor {
  /** `onProgress` is called whenever the device finishes `dispatchesPerSubmit` dispatches. */
  constructor(device, { dispatchesPerSubmit = 64, onProgress = null } = {}) {
    this.device = device;
    this.dispatchesPerSubmit = dispatchesPerSubmit;
    this.onProgress = onProgress;
    this.buffers = new Map();
    this.pipelines = new Map();
    this.bindGroups = new Map();
    this.arena = device.createBuffer({
      size: ARENA_BYTES,
      usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST,
    });
    this.lost = null;
    device.lost.then((info) => {
      this.lost = new Error(`the device was lost: ${info.message || info.reason}`);
    });
  }

  /** `run` makes buffers too, but only here is a lack of memory something to recover from. */
  async createBuffer(id, size, staging = false) {
    try {
      await this.#checked(() => this.#ensureBuffer(id, size, staging));
    } catch (error) {
      this.#free(id);
      throw error;
    }
  }

  async compile(code) {
    this.device.pushErrorScope("validation");
    const module = this.device.createShaderModule({ code });
    const [error, info] = await Promise.all([
      this.device.popErrorScope(),
      module.getCompilationInfo(),
    ]);
    if (this.lost) throw this.lost;
    if (!error) return module;
    const faults = info.messages
      .filter((each) => each.type !== "warning")
      .map((each) => ({ message: each.message, line: each.lineNum, column: each.linePos }));
    throw new ShaderError(faults.length ? faults : [{ message: error.message, line: 0 }]);
  }

  /** On an error, the pipeline that had this `id` stays. */
  async createPipeline(id, { name, source, entryPoint, slots, constants }) {
    const module = await this.compile(source);
    // An automatic layout would drop the bindings that the shader does not use.
    const groups = Array.from({ length: (slots.at(-1)?.group ?? -1) + 1 }, (_, group) =>
      slots.filter((slot) => slot.group === group),
    );
    const layouts = groups.map((group) => this.#layout(group));
    try {
      const handle = await this.device.createComputePipelineAsync({
        label: name,
        layout: this.device.createPipelineLayout({ bindGroupLayouts: layouts }),
        compute: { module, entryPoint, constants },
      });
      this.pipelines.set(id, { handle, groups, layouts });
    } catch (error) {
      throw this.lost ?? new ShaderError([{ message: error.message.split("\n")[0], line: 0 }]);
    }
  }

  /**
   * Starts the commands before it returns, so calls run in order. `data` is a Uint8Array that
   * holds their uniforms and writes. Resolves to a Uint8Array for each read and timed dispatch.
   */
  run({ buffers, commands }, data) {
    return this.#checked(() => {
      for (const [id, size] of buffers) this.#ensureBuffer(id, size);
      const batch = new Batch(this, commands);
      for (const command of commands) this.#encode(batch, command, data);
      batch.submit();
      for (const command of commands) if (command.op === "free") this.#free(command.buffer);
      return batch.collect();
    });
  }

  /** The first error explains the others: an allocation that fails invalidates all that follows. */
  async #checked(start) {
    for (const scope of ERROR_SCOPES) this.device.pushErrorScope(scope);
    const work = (async () => start())();
    const scopes = ERROR_SCOPES.map(() => this.device.popErrorScope());
    const [outcome, ...errors] = await Promise.allSettled([work, ...scopes]);
    const error = errors.find((each) => each.value)?.value;
    if (error instanceof GPUOutOfMemoryError) {
      throw new OutOfMemoryError(error.message.split("\n")[0]);
    }
    if (error) throw new Error(error.message);
    if (this.lost) throw this.lost;
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }

  #ensureBuffer(id, size, staging = false) {
    if (this.buffers.has(id)) return;
    const { MAP_READ, STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const usage = COPY_DST | (staging ? MAP_READ : STORAGE | COPY_SRC);
    this.buffers.set(id, this.device.createBuffer({ size, usage }));
  }

  #free(id) {
    this.buffers.get(id)?.destroy();
    this.buffers.delete(id);
  }

  #layout(slots) {
    const entries = slots.map(({ number, kind }) => ({
      binding: number,
      visibility: GPUShaderStage.COMPUTE,
      buffer: { type: kind, hasDynamicOffset: kind === "uniform" },
    }));
    return this.device.createBindGroupLayout({ entries });
  }

  #encode(batch, command, data) {
    const { op, offset, size } = command;
    const buffer = this.buffers.get(command.buffer);
    if (op === "dispatch") {
      const uniforms = command.uniforms.map(([at, length]) => data.subarray(at, at + length));
      const pipeline = this.pipelines.get(command.pipeline);
      batch.dispatch(pipeline, this.#cachedBindGroups(command), uniforms, command);
    } else if (op === "write") {
      // A write runs ahead of every command that has not been submitted.
      batch.submit();
      this.device.queue.writeBuffer(buffer, offset, data, command.at, size);
    } else if (op === "clear") {
      batch.betweenPasses().clearBuffer(buffer, offset, size);
    } else if (op === "read") {
      batch.read(buffer, offset, size);
    }
  }

  #cachedBindGroups({ pipeline: id, ranges, uniforms }) {
    const pipeline = this.pipelines.get(id);
    const key = `${id}:${ranges}`;
    let cached = this.bindGroups.get(key);
    if (cached?.pipeline !== pipeline) {
      if (this.bindGroups.size >= CACHED_BIND_GROUPS) this.bindGroups.clear();
      const storage = ranges.map(([buffer, offset, size]) => ({
        buffer: this.buffers.get(buffer),
        offset,
        size,
      }));
      const uniform = uniforms.map(([, size]) => ({ buffer: this.arena, size }));
      const groups = pipeline.groups.map((slots, index) => {
        const entries = slots.map(({ number, kind }) => ({
          binding: number,
          resource: (kind === "uniform" ? uniform : storage).shift(),
        }));
        return this.device.createBindGroup({ layout: pipeline.layouts[index], entries });
      });
      cached = { pipeline, groups };
      this.bindGroups.set(key, cached);
    }
    return cached.groups;
  }
}

/** The encoding of one call to `run`, in as many submits as it needs. */
class Batch {
  #executor;
  #device;
  #encoder = null;
  #pass = null;
  #dispatches = 0;
  #load = 0;
  #uniformBytes = 0;
  #staging = [];
  #places = [];
  #reads = 0;
  #timer = null;

  constructor(executor, commands) {
    this.#executor = executor;
    this.#device = executor.device;
    const results = commands.filter((command) => command.op === "read" || command.timed);
    this.#planStaging(results);
    const timed = results.filter((command) => command.timed).length;
    if (timed) {
      const count = Math.min(2 * timed, MOST_QUERIES);
      const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
      this.#timer = {
        querySet: this.#device.createQuerySet({ type: "timestamp", count }),
        resolved: this.#device.createBuffer({ size: TIMESTAMP_BYTES, usage }),
        next: 0,
      };
    }
  }

  dispatch(pipeline, bindGroups, uniforms, { workgroups, load, timed }) {
    // A GPU's watchdog resets it if one submit takes too long.
    if (this.#load + load > 1) this.submit();
    this.#load += load;
    const offsets = uniforms.map((bytes) => {
      const offset = this.#uniformBytes;
      this.#device.queue.writeBuffer(this.#executor.arena, offset, bytes);
      this.#uniformBytes += roundUp(bytes.length, OFFSET_ALIGNMENT);
      return offset;
    });
    if (timed) this.#beginTimedPass();
    this.#pass ??= this.betweenPasses().beginComputePass();
    this.#pass.setPipeline(pipeline.handle);
    pipeline.groups.forEach((slots, index) => {
      const count = slots.filter((slot) => slot.kind === "uniform").length;
      this.#pass.setBindGroup(index, bindGroups[index], offsets.splice(0, count));
    });
    this.#pass.dispatchWorkgroups(...workgroups);
    if (timed) this.#endTimedPass();
    this.#dispatches += 1;
    const arenaFull = this.#uniformBytes > ARENA_BYTES / 4;
    if (arenaFull || this.#dispatches >= this.#executor.dispatchesPerSubmit) this.submit();
  }

  read(source, sourceOffset, size) {
    const { staging, offset } = this.#places[this.#reads++];
    this.betweenPasses().copyBufferToBuffer(source, sourceOffset, staging.buffer, offset, size);
  }

  betweenPasses() {
    this.#pass?.end();
    this.#pass = null;
    this.#encoder ??= this.#device.createCommandEncoder();
    return this.#encoder;
  }

  submit() {
    if (!this.#encoder) return;
    const { queue } = this.#device;
    const { onProgress } = this.#executor;
    queue.submit([this.betweenPasses().finish()]);
    if (onProgress) queue.onSubmittedWorkDone().then(onProgress, onProgress);
    this.#encoder = null;
    this.#dispatches = this.#load = this.#uniformBytes = 0;
  }

  async collect() {
    const buffers = this.#staging.map((staging) => staging.buffer);
    try {
      await Promise.all([
        this.#device.queue.onSubmittedWorkDone(),
        ...buffers.map((buffer) => buffer.mapAsync(GPUMapMode.READ)),
      ]);
      for (const staging of this.#staging) staging.bytes = staging.buffer.getMappedRange();
      return this.#places.map(
        ({ staging, offset, size }) => new Uint8Array(staging.bytes.slice(offset, offset + size)),
      );
    } finally {
      for (const each of [...buffers, this.#timer?.querySet, this.#timer?.resolved]) {
        each?.destroy();
      }
    }
  }

  /** A read may name its own `staging` buffer. Others share, as each takes a round trip to map. */
  #planStaging(results) {
    const { buffers } = this.#executor;
    for (const { size = TIMESTAMP_BYTES, staging: own } of results) {
      const last = this.#staging.at(-1);
      if (own !== undefined || !last || last.buffer || last.size + size > SHARED_STAGING_BYTES) {
        this.#staging.push({ size: 0, buffer: buffers.get(own) });
        buffers.delete(own);
      }
      const staging = this.#staging.at(-1);
      this.#places.push({ staging, offset: staging.size, size });
      staging.size += size;
    }
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    for (const staging of this.#staging) {
      staging.buffer ??= this.#device.createBuffer({ size: staging.size, usage });
    }
  }

  #beginTimedPass() {
    const { querySet, next } = this.#timer;
    this.#pass = this.betweenPasses().beginComputePass({
      timestampWrites: { querySet, beginningOfPassWriteIndex: next, endOfPassWriteIndex: next + 1 },
    });
  }

  #endTimedPass() {
    const { querySet, resolved, next } = this.#timer;
    this.betweenPasses().resolveQuerySet(querySet, next, 2, resolved, 0);
    this.read(resolved, 0, TIMESTAMP_BYTES);
    this.#timer.next = (next + 2) % querySet.count;
  }
}
