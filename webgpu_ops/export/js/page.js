// The exported page: runs the recording, judges its outputs, and runs it again after an edit.

import { ShaderError } from "../../backends/browser/js/executor.js";
import { Card } from "./card.js";
import { compare } from "./compare.js";
import { openDevice } from "./device.js";
import { counted, duration, partsOf } from "./dom.js";
import { Editor } from "./editor.js";
import { Program } from "./program.js";
import { decodeTensor } from "./values.js";

const VERDICTS = { running: "Running", passed: "Passed", failed: "Failed", unable: "Cannot run" };

function embeddedData(size) {
  const data = new Uint8Array(size);
  let at = 0;
  for (const piece of document.querySelectorAll("script.data")) {
    const text = atob(piece.textContent);
    for (let index = 0; index < text.length; index++) data[at++] = text.charCodeAt(index);
    piece.remove();
  }
  return data;
}

/** Milliseconds for each shader, over one run of the work. */
async function timeKernels(program, { shaders, step }) {
  const times = shaders.map(() => 0);
  const dispatches = step.filter((command) => command.op === "dispatch");
  if (program.executor.device.features.has("timestamp-query")) {
    const timed = step.map((command) => ({ ...command, timed: command.op === "dispatch" }));
    (await program.execute(timed)).forEach((stamps, index) => {
      const [start, end] = new BigUint64Array(stamps.buffer);
      times[dispatches[index].pipeline] += Math.max(Number(end - start), 0) / 1e6;
    });
    return times;
  }
  for (const command of step) {
    const start = performance.now();
    await program.execute([command]);
    if (command.op === "dispatch") times[command.pipeline] += performance.now() - start;
  }
  return times;
}

class Page {
  #description = JSON.parse(document.getElementById("program").textContent);
  #parts = partsOf(document.body);
  #editor = new Editor(this.#parts.kernels, this.#description, () => this.check());
  #cards = this.#description.outputs.map((each) => new Card(this.#parts.outputs, each));
  #opened;
  #program = null;
  #expected = [];
  #outputs = null;
  #playing = null;
  #steps = 0;
  #latest = Promise.resolve();

  constructor() {
    const { run, play, views, inputSection, work } = this.#parts;
    const { inputs, shaders, step, evolves } = this.#description;
    const dispatches = step.filter((command) => command.op === "dispatch").length;
    work.textContent = `${counted(dispatches, "dispatch", "dispatches")} of ${counted(shaders.length, "kernel")}`;
    inputSection.hidden = !inputs.length;
    play.hidden = !evolves;
    run.addEventListener("click", () => this.check());
    play.addEventListener("click", () => (this.#playing ? this.#pause() : this.#play()));
    views.addEventListener("change", () => this.#draw());
    this.#opened = this.#open();
  }

  /** Runs take turns, so a result always belongs to the shaders as they were last edited. */
  check() {
    const resume = Boolean(this.#playing);
    this.#pause();
    this.#latest = this.#latest.then(() => this.#judge(resume));
    window.webgpuOpsResult = this.#latest;
  }

  async #open() {
    const description = this.#description;
    const data = embeddedData(description.dataBytes);
    this.#expected = description.outputs.map((output) =>
      decodeTensor(output, data.slice(output.expectedAt, output.expectedAt + output.size)),
    );
    const { adapter, device } = await openDevice(description, ["timestamp-query"]);
    const { description: name, vendor, architecture } = adapter.info;
    this.#parts.adapter.textContent = name || `${vendor} ${architecture}`.trim() || "Unnamed";
    this.#parts.clock.textContent = device.features.has("timestamp-query")
      ? "Times are from the device's clock."
      : "Times include the wait for each dispatch.";
    const program = new Program(device, description);
    await program.upload(data);
    const inputs = await program.read(description.inputs);
    description.inputs.forEach((input, index) => {
      new Card(this.#parts.inputs, input).show(inputs[index]);
    });
    this.#program = program;
  }

  async #judge(resume) {
    this.#announce("running", "Compiling and running the shaders…");
    const result = { passed: false, outputs: {}, checks: {}, error: null };
    let times = null;
    this.#outputs = null;
    try {
      await this.#opened;
      await this.#compile();
      await this.#program.reset();
      await this.#program.execute(this.#description.blank);
      result.outputs = await this.#program.run();
      // The first run may compile as it goes, so a second is timed. Play goes on from there.
      await this.#program.reset();
      times = await timeKernels(this.#program, this.#description);
      this.#outputs = result.outputs;
    } catch (error) {
      const advice = this.#program?.executor.lost ? " Reload the page to get a new device." : "";
      result.error = error.message + advice;
    }
    const { outputs } = this.#description;
    const checks = outputs.map(({ name, tolerance }, index) => {
      const [actual, expected] = [this.#outputs?.[name], this.#expected[index]];
      const check = actual && compare(actual, expected, tolerance);
      this.#cards[index].judge(check, actual, expected);
      return check;
    });
    if (this.#outputs) {
      result.checks = Object.fromEntries(outputs.map(({ name }, index) => [name, checks[index]]));
      result.passed = checks.every((check) => check.passed);
    }
    this.#report(result, checks, times);
    if (resume && this.#outputs) this.#play();
    return result;
  }

  async #compile() {
    const { kernels } = this.#editor;
    await Promise.all(
      kernels.map(async (kernel, index) => {
        const { source } = kernel;
        kernel.faults = [];
        if (source === kernel.compiled) return;
        try {
          await this.#program.compile(index, { source });
          kernel.compiled = source;
        } catch (error) {
          if (!(error instanceof ShaderError)) throw error;
          kernel.faults = error.faults;
        }
      }),
    );
    this.#editor.showFaults();
    const faulty = kernels.find((kernel) => kernel.faults.length);
    if (faulty) throw new Error(`${faulty.name} does not compile: ${faulty.faults[0].message}`);
  }

  #report({ passed, error }, checks, times) {
    this.#editor.showTimes(times);
    this.#parts.time.textContent = times ? duration(times.reduce((a, b) => a + b, 0)) : "–";
    this.#parts.play.disabled = !this.#outputs;
    this.#parts.frame.textContent = "";
    this.#steps = 1;
    // Where the browser has made nothing, Python's pictures are still worth seeing.
    if (!this.#program) this.#parts.views.elements.view.value = "python";
    this.#draw();
    if (error) return this.#announce(this.#program ? "failed" : "unable", error);
    const wrong = checks.filter((check) => !check.passed).length;
    const [one, all] = [checks.length === 1, `${checks.length} outputs`];
    const subject = one ? "The output" : passed ? `All ${all}` : `${wrong} of ${all}`;
    const verbs = passed ? ["matches", "match"] : ["differs from", "differ from"];
    const verb = verbs[one || wrong === 1 ? 0 : 1];
    this.#announce(passed ? "passed" : "failed", `${subject} ${verb} Python's.`);
  }

  #announce(state, summary) {
    document.body.dataset.state = state;
    this.#parts.verdict.textContent = this.#parts.echo.textContent = VERDICTS[state];
    this.#parts.summary.textContent = summary;
  }

  #draw() {
    const view = this.#parts.views.elements.view.value;
    // Python ran one step, so there is nothing to set beside a later one.
    this.#parts.choices.disabled = this.#steps > 1;
    this.#description.outputs.forEach(({ name }, index) => {
      const [actual, expected] = [this.#outputs?.[name], this.#expected[index]];
      const apart = (value, at) => (value === expected[at] ? 0 : Math.abs(value - expected[at]));
      const difference = view === "difference" && actual ? Float64Array.from(actual, apart) : null;
      this.#cards[index].show({ browser: actual, python: expected, difference }[view]);
    });
  }

  #pause() {
    this.#playing = null;
    this.#parts.play.textContent = "Play";
  }

  async #play() {
    const turn = Symbol();
    this.#playing = turn;
    this.#parts.play.textContent = "Pause";
    this.#parts.views.elements.view.value = "browser";
    try {
      await this.#latest;
      for (const card of this.#cards) card.judge(null);
      while (this.#playing === turn) {
        const frame = new Promise(requestAnimationFrame);
        const outputs = await this.#program.run();
        if (this.#playing !== turn) break;
        this.#outputs = outputs;
        this.#steps += 1;
        this.#parts.frame.textContent = `Run ${this.#steps.toLocaleString("en")}`;
        this.#draw();
        await frame;
      }
    } catch (error) {
      this.#pause();
      this.#announce("failed", error.message);
    }
  }
}

new Page().check();
