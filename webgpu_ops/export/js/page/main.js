// The exported page: runs the recording, judges its outputs, and runs it again after each change.

import { partsOf, steadily } from "./dom.js";
import { Editor } from "./editor.js";
import { Inputs } from "./inputs.js";
import { Kernel } from "./kernel.js";
import { recall, remember } from "./memory.js";
import { Outputs } from "./outputs.js";
import { embeddedData, Session } from "./session.js";
import { VERDICTS, verdictOn } from "./verdict.js";
import { counted, duration } from "./words.js";

const PATIENCE_MS = 8000;
const HELD =
  "The last run never finished, so it has not been started again. Press Run again to try.";

class Page {
  #description = JSON.parse(document.getElementById("program").textContent);
  #parts = partsOf(document.body);
  #data = embeddedData(this.#description.dataBytes);
  #kernels = this.#description.shaders.map(
    (_, index) => new Kernel(this.#description, index, this.#data, () => this.#adjust()),
  );
  #editor = new Editor(this.#parts.kernels, this.#kernels, {
    onEdit: () => this.#report(),
    onRun: () => this.#check(),
  });
  #outputs = new Outputs(this.#parts.outputSection, this.#description.outputs, this.#data);
  #inputs = null;
  #opened = null;
  #session = null;
  // All that uses the device takes turns, so a result belongs to one set of shaders and values.
  #turns = Promise.resolve();
  #checkWaits = false;
  #playing = null;
  #state = { busy: 0, stuck: false, trouble: null, steps: 0 };

  constructor() {
    const { run, play, reset, work, controls } = this.#parts;
    const calls = this.#kernels.reduce((sum, kernel) => sum + kernel.calls, 0);
    work.textContent = `${counted(calls, "dispatch", "dispatches")} of ${counted(this.#kernels.length, "kernel")}`;
    controls.after(...this.#kernels.filter((each) => !each.builtIn).map((each) => each.settings));
    play.hidden = !this.#description.evolves;
    run.addEventListener("click", () => this.#check());
    play.addEventListener("click", () => (this.#playing ? this.#pause() : this.#play()));
    reset.addEventListener("click", () => this.#reset());
    if (recall("sessionStorage", "unfinished")) {
      window.webgpuOpsResult = Promise.resolve(this.#fail("held", HELD));
      this.#report();
    } else {
      // Edits from an earlier visit wait until they are asked for.
      this.#check({ withEdits: false });
    }
  }

  async #open() {
    const { adapter, clock, inputs: cards, controls } = this.#parts;
    const session = await Session.open(this.#description, this.#data);
    adapter.textContent = session.adapter;
    clock.textContent = session.hasClock
      ? "Times are from the device's clock."
      : "Times include the wait for each dispatch.";
    const exported = await session.program.read(this.#description.inputs);
    this.#inputs = new Inputs({ cards, controls }, this.#description, exported, (task) =>
      this.#adjust(task),
    );
    [this.#session, this.#data] = [session, null];
  }

  #inTurn(task) {
    this.#turns = this.#turns.then(async () => {
      const timer = setTimeout(() => this.#setStuck(true), PATIENCE_MS);
      try {
        return await task();
      } finally {
        clearTimeout(timer);
        this.#setStuck(false);
      }
    });
    return this.#turns;
  }

  #setStuck(stuck) {
    remember("sessionStorage", "unfinished", stuck || null);
    this.#state.stuck = stuck;
    this.#report();
  }

  /** Like `inTurn`, for a task whose result scripts see, and with no verdict until it ends. */
  #publish(task) {
    this.#state.busy += 1;
    this.#report();
    window.webgpuOpsResult = this.#inTurn(() => task().finally(() => this.#state.busy--));
  }

  /** Runs from the start. A slider asks faster than that, so requests that wait become one. */
  #check({ withEdits = true } = {}) {
    if (this.#checkWaits) return;
    this.#checkWaits = true;
    this.#publish(() => {
      this.#checkWaits = false;
      return this.#runFirstStep(withEdits);
    });
  }

  /** After a new value. A simulation that has left its start takes it at its next step. */
  #adjust(load = null) {
    const earlier = window.webgpuOpsResult;
    if (load) {
      this.#checkWaits = false;
      this.#publish(async () => ((await load()) ? this.#runFirstStep(true) : earlier));
    } else if (this.#state.steps <= 1 || this.#state.trouble) this.#check();
  }

  #reset() {
    this.#pause();
    this.#adjust(() => {
      this.#inputs?.reset();
      for (const { uniforms, overrides } of this.#kernels) {
        uniforms.reset();
        overrides.reset();
      }
      return true;
    });
  }

  /** The names of the values that Python did not have. An override counts as part of its shader. */
  #changed() {
    const uniforms = this.#kernels.flatMap((kernel) => kernel.uniforms.changed);
    return [...new Set([...(this.#inputs?.changed ?? []), ...uniforms])];
  }

  async #start() {
    const session = this.#session;
    const comparable = !this.#changed().length;
    await session.restart(this.#inputs.sizes, comparable ? this.#description.blank : []);
    this.#inputs.follow(session.program.description.inputs);
    return {
      made: await session.step(this.#kernels, this.#inputs.take(true)),
      comparable: comparable && !this.#changed().length,
    };
  }

  async #runFirstStep(withEdits) {
    if (withEdits) for (const kernel of this.#kernels) kernel.commit();
    // An edit may never end, and its author may reload before the page has lost patience.
    const edited = this.#kernels.some((kernel) => kernel.ran !== kernel.original);
    remember("sessionStorage", "unfinished", edited || null);
    try {
      this.#opened ??= this.#open();
      await this.#opened;
      await this.#session.compile(this.#kernels).finally(() => this.#editor.showFaults());
      const { made, comparable } = await this.#start();
      this.#take(made, 1, comparable);
      const checks = this.#outputs.checks;
      // The first run may compile as it goes, so a second is timed, unless a newer one waits.
      if (!this.#checkWaits) {
        this.#showTimes(await this.#session.time());
        if (this.#description.evolves) await this.#start();
      }
      const all = Object.values(checks);
      const passed = all.length > 0 && all.every((check) => check.passed);
      return { passed, outputs: made.values, checks, error: null };
    } catch ({ message }) {
      return this.#fail(this.#session ? "failed" : "unable", message);
    }
  }

  #take(made, steps, comparable) {
    Object.assign(this.#state, { steps, trouble: null });
    steadily(() => this.#outputs.take(made, { comparable, foreign: this.#inputs.hasFiles }));
  }

  #fail(state, cause) {
    const lost = this.#session?.program.executor.lost;
    const message = lost ? `${cause} Reload the page to get a new device.` : cause;
    this.#state.trouble = { state, message };
    this.#pause();
    this.#showTimes(null);
    steadily(() => this.#outputs.fail());
    return { passed: false, outputs: {}, checks: {}, error: message };
  }

  #showTimes(times) {
    this.#editor.showTimes(times);
    this.#parts.time.textContent = times ? duration(times.reduce((a, b) => a + b, 0)) : "–";
  }

  #report() {
    const { verdict, echo, summary, remarks, frame, play } = this.#parts;
    const [state, sentence] = verdictOn({
      ...this.#state,
      edited: this.#kernels.filter((each) => each.source !== each.ran).map(({ title }) => title),
      changed: this.#changed(),
      checks: Object.values(this.#outputs.checks),
      outputs: this.#description.outputs.length,
    });
    // A screen reader would read out the same words again at every step.
    const write = (part, text) => part.textContent !== text && part.replaceChildren(text);
    steadily(() => {
      document.body.dataset.state = state;
      document.body.classList.toggle("troubled", Boolean(this.#state.trouble && this.#state.steps));
      for (const pill of [verdict, echo]) write(pill, VERDICTS[state]);
      write(summary, sentence);
      write(remarks, this.#kernels.flatMap((kernel) => kernel.remarks).join(" "));
      const { steps } = this.#state;
      write(frame, steps && this.#description.evolves ? `Run ${steps.toLocaleString("en")}` : "");
      this.#outputs.showChecks(state === "passed" || state === "failed");
    });
    play.disabled = !this.#session;
  }

  #pause() {
    this.#playing = null;
    this.#parts.play.textContent = "Play";
  }

  async #play() {
    const turn = Symbol();
    this.#playing = turn;
    this.#parts.play.textContent = "Pause";
    const edited = this.#kernels.some((kernel) => kernel.source !== kernel.ran);
    if (edited || this.#state.trouble) this.#check();
    while (this.#playing === turn) {
      const frame = new Promise(requestAnimationFrame);
      await this.#inTurn(() => this.#playing === turn && this.#runNextStep());
      await frame;
    }
  }

  /** A step that has begun is drawn and counted, even if Pause comes first. */
  async #runNextStep() {
    try {
      await this.#session.compile(this.#kernels);
      const made = await this.#session.step(this.#kernels, this.#inputs.take(false));
      this.#take(made, this.#state.steps + 1, false);
    } catch ({ message }) {
      this.#editor.showFaults();
      this.#fail("failed", message);
    }
  }
}

new Page();
