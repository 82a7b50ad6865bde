// The recording on this browser's device.

import { ShaderError } from "../../../backends/browser/js/executor.js";
import { openDevice } from "../device.js";
import { Program } from "../program.js";

export function embeddedData(size) {
  const data = new Uint8Array(size);
  let at = 0;
  for (const piece of document.querySelectorAll("script.data")) {
    const text = atob(piece.textContent);
    for (let index = 0; index < text.length; index++) data[at++] = text.charCodeAt(index);
    piece.remove();
  }
  return data;
}

export class Session {
  #compiled = [];

  static async open(description, data) {
    const { adapter, device } = await openDevice(description, ["timestamp-query"]);
    const session = new Session(adapter, new Program(device, description));
    await session.program.upload(data);
    return session;
  }

  constructor({ info }, program) {
    this.program = program;
    this.adapter = info.description || `${info.vendor} ${info.architecture}`.trim() || "Unnamed";
    this.hasClock = program.executor.device.features.has("timestamp-query");
  }

  /** Compiles the kernels that have changed, and gives each its `faults`. */
  async compile(kernels) {
    await Promise.all(
      kernels.map(async (kernel, index) => {
        const pipeline = kernel.pipeline();
        const key = JSON.stringify(pipeline);
        kernel.faults = kernel.hazards;
        if (kernel.faults.length || key === this.#compiled[index]) return;
        try {
          await this.program.compile(index, pipeline);
          this.#compiled[index] = key;
        } catch (error) {
          if (!(error instanceof ShaderError)) throw error;
          kernel.faults = error.faults;
        }
      }),
    );
    const faulty = kernels.find((kernel) => kernel.faults.length);
    if (faulty) throw new Error(`${faulty.name} does not compile: ${faulty.faults[0].message}`);
  }

  /** Back to the exported tensors, at these sizes. `blank` buffers hold zeros instead. */
  async restart(sizes, blank) {
    await this.program.reset(blank);
    await this.program.resize(sizes);
  }

  /** Runs the work once. Gives the outputs by name, and their shapes in order. */
  async step(kernels, inputs) {
    for (const { uniforms } of kernels) uniforms.writeTo(this.program);
    const values = await this.program.run(inputs);
    return { values, shapes: this.program.description.outputs.map(({ shape }) => shape) };
  }

  /** Milliseconds for each shader, over one more run of the work. */
  async time() {
    const { shaders, step, flag } = this.program.description;
    const times = shaders.map(() => 0);
    if (this.hasClock) {
      const timed = step.map((command) => ({ ...command, timed: command.op === "dispatch" }));
      const dispatches = timed.filter((command) => command.timed);
      (await this.program.execute(timed)).forEach((stamps, index) => {
        const [start, end] = new BigUint64Array(stamps.buffer);
        times[dispatches[index].pipeline] += Math.max(Number(end - start), 0) / 1e6;
      });
    } else {
      for (const command of step) {
        const start = performance.now();
        await this.program.execute([command]);
        if (command.op === "dispatch") times[command.pipeline] += performance.now() - start;
      }
    }
    // Nobody sees this run's results, so its faults must not fail the next.
    await this.program.execute([{ op: "clear", offset: 0, ...flag }]);
    return times;
  }
}
