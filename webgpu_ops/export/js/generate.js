// What an exported language model's `load` does. models/exporting.py records the steps.

import { checkedRequest } from "./requests.js";

const COLDEST = 1e-18; // as in kernels/sampling.py
// So few tokens of a prompt cost less as single steps than as a padded chunk.
const FEW_TOKENS = 3;

/** RoPE's cosines, then its sines, for each position. A device's own sin is too coarse. */
function angleTable(frequencies, positions) {
  const half = positions * frequencies.length;
  const table = new Float32Array(2 * half);
  for (let index = 0; index < half; index++) {
    const angle = Math.floor(index / frequencies.length) * frequencies[index % frequencies.length];
    table[index] = Math.cos(angle);
    table[half + index] = Math.sin(angle);
  }
  return table;
}

/** The step that chooses a token from the logits, and its inputs. */
function chooser({ vocabSize, candidates }, { temperature, topK, topP, seed }) {
  if (temperature === 0 || topK === 1) return { step: "greedy", inputs: {} };
  const settings = new Uint32Array(6);
  new BigUint64Array(settings.buffer)[0] = seed;
  new Float32Array(settings.buffer).set([1 / Math.max(temperature, COLDEST), topP], 4);
  if (topK === vocabSize && topP === 1) return { step: "draw", inputs: { settings } };
  const step = `top${candidates.find((count) => count >= topK)}`;
  return { step, inputs: { settings, topK: [topK] } };
}

class Decoder {
  #program;
  #model;
  // The tokens of the generation that last queued work. The cache has all but the last of them.
  #holder = [];

  constructor(program, model) {
    this.#program = program;
    this.#model = model;
  }

  /** Generations that overlap take the cache from each other, and restore what they lost. */
  async *generate(ids, options) {
    const {
      prompt: tokens,
      count,
      stop,
      sampling,
    } = checkedRequest(this.#model, ids, options ?? {});
    const choice = chooser(this.#model, sampling);
    let coming = null;
    for (let left = count; left > 0; left--) {
      const current = coming ?? this.#resume(tokens, choice);
      // The id and the position are on the device, so the next token need not wait for this one.
      coming = left > 1 && this.#holder === tokens ? this.#queueToken(choice.step) : null;
      const id = await current;
      tokens.push(id);
      yield id;
      if (stop.has(id)) return;
    }
  }

  /** Queues the part of `tokens` that the cache lacks, and the token after them. */
  #resume(tokens, { step, inputs }) {
    const { chunk, maxPositions } = this.#model;
    const last = tokens.length - 1;
    const most = Math.min(last, this.#holder.length - 1);
    let start = 0;
    while (start < most && tokens[start] === this.#holder[start]) start++;
    this.#holder = tokens;

    const queued = [];
    for (; last - start > FEW_TOKENS; start += chunk) {
      // Padding lands past the prompt, where no earlier position looks and later steps overwrite it.
      const chunkPositions = Array.from({ length: chunk }, (_, row) =>
        Math.min(start + row, maxPositions - 1),
      );
      const chunkIds = chunkPositions.map((position) => tokens[position] ?? 0);
      queued.push(this.#program.queue({ chunkIds, chunkPositions }, {}, { step: "chunk" }));
    }
    for (; start < last; start++) {
      queued.push(this.#program.queue({ id: [tokens[start]], position: [start] }));
    }
    return this.#queueToken(step, { ...inputs, id: [tokens[last]], position: [last] }, queued);
  }

  #queueToken(step, inputs = {}, earlier = []) {
    const logits = this.#program.queue(inputs);
    const chosen = this.#program.run({}, {}, { step });
    const token = Promise.all([chosen, logits, ...earlier]).then(([{ id }]) => id[0]);
    // After a failure, nothing in the cache can be trusted.
    token.catch(() => {
      this.#holder = [];
    });
    return token;
  }
}

/** Takes a loaded Program, and gives what the application sees. */
export async function startModel(program, model) {
  const { vocabSize, maxPositions, stopTokens, frequencies } = model;
  const tables = Object.entries(frequencies).map(([name, each]) => [
    name,
    angleTable(each, maxPositions),
  ]);
  try {
    // The step that takes them also wakes a driver that compiles at first use.
    await program.queue(Object.fromEntries(tables));
  } catch (error) {
    program.destroy();
    throw error;
  }
  const decoder = new Decoder(program, model);
  return {
    device: program.executor.device,
    vocabSize,
    maxPositions,
    stopTokens: [...stopTokens],
    generate: (ids, options) => decoder.generate(ids, options),
    destroy: () => program.destroy(),
  };
}
