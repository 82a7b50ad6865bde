// An application that generates text with an exported language model.

import { type GenerateOptions, load, type Model, requirements } from "./model.js";

const adapter = await navigator.gpu.requestAdapter();
const device = await adapter!.requestDevice(requirements);
const model: Model = await load({ device, onProgress: ({ loaded, total }) => loaded / total });
const options: GenerateOptions = { maxNewTokens: 9, topK: 5, stop: model.stopTokens, seed: 1n };
const ids: number[] = [1, 2];
for await (const id of model.generate(Int32Array.from(ids), options)) ids.push(id);
model.destroy();

// @ts-expect-error: text, not ids
model.generate("Hello");
// @ts-expect-error: Python's name for the option
model.generate(ids, { top_k: 5 });
