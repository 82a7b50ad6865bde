// An application that has no declarations for WebGPU.

import { load, type Inputs, type Outputs, type Program, type TensorType } from "./filter.js";
import { inputs } from "./filter.js";

const program: Program = await load({ weights: new URL("weights.bin", location.href) });
const given: Inputs = { x: [1, 2, 3, 4], gain: 2 };
export const results: Outputs = await program.run(given);
export const described: TensorType = inputs.x;
await program.reset();
program.destroy();

// @ts-expect-error: not a tensor
await program.run({ x: {} });
