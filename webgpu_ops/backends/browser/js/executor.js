// Runs webgpu-ops' commands on a GPUDevice. The browser backends, exported pages and exported
// modules all use it. commands.py writes what it reads.

import { Batch, UNIFORM_ARENA_BYTES } from "./batch.js";
import { Resources } from "./resources.js";

const ERROR_SCOPES = ["validation", "internal", "out-of-memory"];
// Firefox looks for finished work only every 100 ms, and whenever something is submitted.
const POLLS_SLOWLY = /Firefox\//.test(globalThis.navigator?.userAgent);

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

function layoutEntry({ number, kind, layout }) {
  const entry = { binding: number, visibility: GPUShaderStage.COMPUTE };
  if (["texture", "storageTexture", "sampler"].includes(kind)) return { ...entry, [kind]: layout };
  return { ...entry, buffer: { type: kind, hasDynamicOffset: kind === "uniform" } };
}

/** Buffers, textures and pipelines go by numbers that the caller chooses. */
export class Executor {
  #waits = 0;
  #poller;

  /** `onProgress` is called whenever the device finishes `dispatchesPerSubmit` dispatches. */
  constructor(device, { dispatchesPerSubmit = 64, onProgress = null } = {}) {
    this.device = device;
    this.dispatchesPerSubmit = dispatchesPerSubmit;
    this.onProgress = onProgress;
    this.resources = new Resources(device);
    this.buffers = this.resources.current;
    this.pipelines = new Map();
    this.arena = device.createBuffer({
      size: UNIFORM_ARENA_BYTES,
      usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST,
    });
    this.lost = null;
    device.lost.then((info) => {
      this.lost = new Error(`the device was lost: ${info.message || info.reason}`);
    });
  }

  /** Makes a buffer or a texture of zeros, and says so, unless `id` has this `spec` already. */
  allocate(id, spec) {
    return this.resources.allocate(id, spec);
  }

  /** As `allocate`, but here a lack of memory is something to recover from. */
  async createBuffer(id, spec, staging = false) {
    try {
      return await this.checked(() => this.resources.allocate(id, spec, staging));
    } catch (error) {
      this.resources.discard(id);
      throw error;
    }
  }

  /** Frees what was made here. The device stays as it is. */
  destroy() {
    this.resources.destroy();
    this.arena.destroy();
    this.pipelines.clear();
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
    const layouts = groups.map((group) =>
      this.device.createBindGroupLayout({ entries: group.map(layoutEntry) }),
    );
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
    return this.checked(() => {
      for (const [id, spec] of buffers) this.allocate(id, spec);
      const batch = new Batch(this);
      batch.encode(commands, data);
      for (const { op, buffer } of commands) {
        if (op === "free") this.resources.take(buffer)?.destroy();
      }
      return this.wait(batch.collect());
    });
  }

  /** Adds commands that read nothing to an application's encoder, and leaves the queue alone. */
  encode(encoder, commands, data) {
    new Batch(this, encoder).encode(commands, data);
  }

  /** Awaits a promise that waits for the device, with no more delay than the work takes. */
  async wait(promise) {
    if (!POLLS_SLOWLY) return promise;
    this.#waits += 1;
    this.#poll(performance.now());
    try {
      return await promise;
    } finally {
      this.#waits -= 1;
      if (!this.#waits) clearTimeout(this.#poller);
    }
  }

  /** Less and less often, so that long work is not disturbed. */
  #poll(since) {
    const nudge = () => {
      this.device.queue.submit([]);
      this.#poll(since);
    };
    clearTimeout(this.#poller);
    this.#poller = setTimeout(nudge, Math.min(1 + (performance.now() - since) / 16, 100));
  }

  /** The first error explains the others: an allocation that fails invalidates all that follows. */
  async checked(start) {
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
}
