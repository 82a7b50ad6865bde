// Turns a list of commands into command buffers, and brings back what they read.

export const UNIFORM_ARENA_BYTES = 2 << 20;

const UNIFORM_ALIGNMENT = 256;
const SHARED_STAGING_BYTES = 16 << 20;
const MOST_QUERIES = 4096;
const TIMESTAMP_BYTES = 16;

function uniformRoom(size) {
  return Math.ceil(size / UNIFORM_ALIGNMENT) * UNIFORM_ALIGNMENT;
}

/** Runs of commands that make one submit each. A write can only be the first of its run. */
function* splitIntoSubmits(commands, mostDispatches) {
  let run = { commands: [], dispatches: 0, load: 0, uniformBytes: 0 };
  for (const command of commands) {
    const { op, load = 0, uniforms = [] } = command;
    // A GPU's watchdog resets it if one submit takes too long.
    const full = run.dispatches >= mostDispatches || run.load + load > 1;
    const ends = op === "dispatch" && (full || run.uniformBytes > UNIFORM_ARENA_BYTES / 4);
    if (ends || op === "write") {
      yield run;
      run = { commands: [], dispatches: 0, load: 0, uniformBytes: 0 };
    }
    if (op !== "free") run.commands.push(command);
    if (op === "dispatch") run.dispatches += 1;
    run.load += load;
    for (const [, size] of uniforms) run.uniformBytes += uniformRoom(size);
  }
  yield run;
}

/** One call's work. With an application's encoder, all of it goes there and none is submitted. */
export class Batch {
  #executor;
  #device;
  #theirs;
  #encoder = null;
  #pass = null;
  #uniformOffset = 0;
  #staging = [];
  #places = [];
  #reads = 0;
  #timer = null;

  constructor(executor, theirEncoder = null) {
    this.#executor = executor;
    this.#device = executor.device;
    this.#encoder = this.#theirs = theirEncoder;
  }

  encode(commands, data) {
    this.#planResults(commands.filter((command) => command.op === "read" || command.timed));
    for (const run of splitIntoSubmits(commands, this.#executor.dispatchesPerSubmit)) {
      this.#writeUniforms(run, data);
      for (const command of run.commands) this.#encode(command, data);
      this.#submit();
    }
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

  #encode(command, data) {
    const { buffers } = this.#executor;
    const { op, offset, size } = command;
    const buffer = buffers.get(command.buffer);
    if (op === "dispatch") {
      this.#dispatch(command);
    } else if (op === "write") {
      this.#write(buffer, offset, data.subarray(command.at, command.at + size));
    } else if (op === "clear") {
      this.#betweenPasses().clearBuffer(buffer, offset, size);
    } else if (op === "copy") {
      const from = [buffers.get(command.source), command.sourceOffset];
      this.#betweenPasses().copyBufferToBuffer(...from, buffer, offset, size);
    } else if (op === "copyTexels") {
      this.#copyTexels(buffers.get(command.texture), buffer, command);
    } else {
      this.#read(buffer, offset, size);
    }
  }

  #dispatch(command) {
    const { arena, buffers, pipelines, resources } = this.#executor;
    const { uniforms, patches = [], workgroups, indirect, timed } = command;
    const pipeline = pipelines.get(command.pipeline);
    const offsets = uniforms.map(([, size]) => this.#takeUniformRoom(size));
    for (const [block, offset, source, sourceOffset, size] of patches) {
      const from = [buffers.get(source), sourceOffset];
      this.#betweenPasses().copyBufferToBuffer(...from, arena, offsets[block] + offset, size);
    }
    if (timed) this.#beginTimedPass();
    this.#pass ??= this.#betweenPasses().beginComputePass();
    this.#pass.setPipeline(pipeline.handle);
    resources.bindGroups(pipeline, command, arena).forEach((group, index) => {
      const count = pipeline.groups[index].filter((slot) => slot.kind === "uniform").length;
      this.#pass.setBindGroup(index, group, offsets.splice(0, count));
    });
    if (indirect) this.#pass.dispatchWorkgroupsIndirect(buffers.get(indirect[0]), indirect[1]);
    else this.#pass.dispatchWorkgroups(...workgroups);
    if (timed) this.#endTimedPass();
  }

  #takeUniformRoom(size) {
    this.#uniformOffset += uniformRoom(size);
    return this.#uniformOffset - uniformRoom(size);
  }

  #writeUniforms({ commands, uniformBytes }, data) {
    if (!uniformBytes) return;
    const packed = new Uint8Array(uniformBytes);
    this.#uniformOffset = 0;
    for (const [at, size] of commands.flatMap((command) => command.uniforms ?? [])) {
      packed.set(data.subarray(at, at + size), this.#takeUniformRoom(size));
    }
    this.#uniformOffset = 0;
    this.#write(this.#executor.arena, 0, packed);
  }

  /** The queue's writes run ahead of all that is not submitted, such as an application's work. */
  #write(buffer, offset, bytes) {
    if (!this.#theirs) return this.#device.queue.writeBuffer(buffer, offset, bytes);
    const [size, usage] = [bytes.length, GPUBufferUsage.COPY_SRC];
    const source = this.#device.createBuffer({ size, usage, mappedAtCreation: true });
    new Uint8Array(source.getMappedRange()).set(bytes);
    source.unmap();
    this.#betweenPasses().copyBufferToBuffer(source, 0, buffer, offset, size);
  }

  #copyTexels(texture, buffer, { level, origin, extent, offset, pitch, toTexture }) {
    const texels = { texture, mipLevel: level, origin };
    const rows = { buffer, offset, bytesPerRow: pitch, rowsPerImage: extent[1] };
    if (toTexture) this.#betweenPasses().copyBufferToTexture(rows, texels, extent);
    else this.#betweenPasses().copyTextureToBuffer(texels, rows, extent);
  }

  #read(source, sourceOffset, size) {
    const { staging, offset } = this.#places[this.#reads++];
    this.#betweenPasses().copyBufferToBuffer(source, sourceOffset, staging.buffer, offset, size);
  }

  #betweenPasses() {
    this.#pass?.end();
    this.#pass = null;
    this.#encoder ??= this.#device.createCommandEncoder();
    return this.#encoder;
  }

  #submit() {
    if (!this.#encoder) return;
    const encoder = this.#betweenPasses();
    if (this.#theirs) return;
    const { queue } = this.#device;
    const { onProgress } = this.#executor;
    queue.submit([encoder.finish()]);
    if (onProgress) queue.onSubmittedWorkDone().then(onProgress, onProgress);
    this.#encoder = null;
  }

  /** A read may name its own `staging` buffer. Others share, as each takes a round trip to map. */
  #planResults(results) {
    for (const { size = TIMESTAMP_BYTES, staging: own } of results) {
      const last = this.#staging.at(-1);
      if (own !== undefined || !last || last.buffer || last.size + size > SHARED_STAGING_BYTES) {
        this.#staging.push({ size: 0, buffer: this.#executor.resources.take(own) });
      }
      const staging = this.#staging.at(-1);
      this.#places.push({ staging, offset: staging.size, size });
      staging.size += size;
    }
    const { MAP_READ, QUERY_RESOLVE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const create = (size, usage) => this.#device.createBuffer({ size, usage });
    for (const staging of this.#staging) {
      staging.buffer ??= create(staging.size, MAP_READ | COPY_DST);
    }
    const count = Math.min(2 * results.filter((command) => command.timed).length, MOST_QUERIES);
    if (!count) return;
    this.#timer = {
      querySet: this.#device.createQuerySet({ type: "timestamp", count }),
      resolved: create(TIMESTAMP_BYTES, QUERY_RESOLVE | COPY_SRC),
      next: 0,
    };
  }

  #beginTimedPass() {
    const { querySet, next } = this.#timer;
    this.#pass = this.#betweenPasses().beginComputePass({
      timestampWrites: { querySet, beginningOfPassWriteIndex: next, endOfPassWriteIndex: next + 1 },
    });
  }

  #endTimedPass() {
    const { querySet, resolved, next } = this.#timer;
    this.#betweenPasses().resolveQuerySet(querySet, next, 2, resolved, 0);
    this.#read(resolved, 0, TIMESTAMP_BYTES);
    this.#timer.next = (next + 2) % querySet.count;
  }
}
