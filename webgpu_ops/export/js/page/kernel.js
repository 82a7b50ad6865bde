// One shader of the work: its text as written, edited and last run, and its settings.

import { element } from "./dom.js";
import { recall, remember } from "./memory.js";
import { Overrides } from "./overrides.js";
import { Uniforms } from "./uniforms.js";
import { entryPointIn, linePassingPart, withoutComments } from "./wgsl.js";
import { listed } from "./words.js";
import { wrapped } from "./wrapper.js";

const PART_POINTER =
  "Firefox crashes on a pointer to a member or an element as an argument. " +
  "Pass the whole variable, or edit the shader in Python, which rewrites such calls.";

export class Kernel {
  faults = [];
  /** An edit that was put aside, and can be brought back. */
  shelved = null;
  #shader;
  #digest;

  /** `onChange` is called when a uniform or an override gets a new value. */
  constructor({ shaders, step, digest }, index, data, onChange) {
    const { title, detail, written, builtIn, overrides } = shaders[index];
    const dispatches = step.filter((command) => command.pipeline === index);
    Object.assign(this, {
      title,
      detail,
      builtIn,
      calls: dispatches.length,
      name: `${title} (${detail})`,
    });
    [this.#shader, this.#digest] = [shaders[index], digest];
    this.original = this.source = this.ran = written.source;
    this.uniforms = new Uniforms(shaders[index], dispatches, data, onChange);
    this.overrides = new Overrides(overrides, onChange);
    this.overrides.follow(this.original);
    const summary = element("summary", "", builtIn ? "Uniforms and overrides" : this.title);
    this.settings = element(
      "details",
      "settings",
      summary,
      this.overrides.root,
      this.uniforms.root,
    );
    this.settings.open = !builtIn;
    this.#recallEdit();
  }

  /** Returns whether it will outlast a reload. */
  edit(source) {
    // Lines may have moved, so the old errors would point at the wrong ones.
    Object.assign(this, { source, faults: [] });
    const edited = source === this.original ? null : source;
    const kept = { digest: this.#digest, edited, shelved: this.shelved };
    return remember("localStorage", this.name, (edited ?? this.shelved) === null ? null : kept);
  }

  /** Puts the present edit aside, for another text. */
  swap(source) {
    this.shelved = this.source === this.original ? null : this.source;
    return this.edit(source);
  }

  /** From now on, runs use the text that is in the editor. */
  commit() {
    this.ran = this.source;
    this.overrides.follow(this.ran);
  }

  pipeline() {
    const { source, entryPoint, written, support } = this.#shader;
    const { constants } = this.overrides;
    if (this.ran === this.original) return { source, entryPoint, constants };
    return {
      source: wrapped(this.ran, written.entryPoint, support),
      entryPoint: written.entryPoint,
      constants,
    };
  }

  /** Faults for which an edit must not even reach the compiler. */
  get hazards() {
    const exposed = this.ran !== this.original && navigator.userAgent.includes("Firefox/");
    const line = exposed && linePassingPart(this.ran);
    return line ? [{ line, message: PART_POINTER }] : [];
  }

  /** What an edit seems to change, but does not. */
  get remarks() {
    if (this.ran === this.original && !this.overrides.changed.length) return [];
    const replaced = this.overrides.replacedDefaults(this.original);
    const [before, now] = [this.original, this.ran].map((text) =>
      String(entryPointIn(withoutComments(text), this.#shader.written.entryPoint)?.size),
    );
    const resized =
      before !== now || this.overrides.changed.some((name) => now.split(/\W+/).includes(name));
    return [
      replaced.length &&
        `The new default of ${listed(replaced)} is not used: its control has the value in force.`,
      resized &&
        `${this.title} has another workgroup size, but still as many workgroups as in Python.`,
    ].filter(Boolean);
  }

  /** An edit of an earlier export goes to the shelf, so that the new shader shows. */
  #recallEdit() {
    const { digest, edited, shelved } = recall("localStorage", this.name) ?? {};
    const current = digest === this.#digest;
    this.source = (current ? edited : null) ?? this.original;
    this.shelved = (current ? shelved : (edited ?? shelved)) ?? null;
  }
}
