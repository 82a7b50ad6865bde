// An application that uses the module which test_module_types.py exports.

import { inputs, load, outputs, requirements, sizes } from "./filter.js";

declare const adapter: GPUAdapter;
declare const buffer: GPUBuffer;
declare const texture: GPUTexture;
declare const canvas: HTMLCanvasElement;
declare const video: HTMLVideoElement;

const device = await adapter.requestDevice(requirements);
const program = await load({ device, onProgress: ({ loaded, total }) => loaded / total });

export const texels: Uint8Array = (await program.run({ picture: video, gain: 2 })).out;
export const doubled: Float32Array = (await program.run({ x: [1, 2] }, { n: 2 }))['"*/ y'];
export const ids: Int32Array = (await program.run({}, {}, { read: ["__proto__"] })).__proto__;
export const records: Uint8Array = (await program.read()).particles;
export const memory: [GPUBuffer, GPUTexture] = [program.buffers.x, program.textures.out];
export const facts: [number, number, string?] = [sizes.n, inputs.x.shape[0], outputs.out.format];
await program.run({ x: buffer, picture: texture, particles: new ArrayBuffer(8) });
await program.run({ x: new Float32Array(4), picture: new ImageData(2, 2) });
program.encode(program.device.createCommandEncoder(), { picture: canvas }, { n: 8 });
await program.draw("out", canvas);
await program.resize({ n: 3 });

// @ts-expect-error: no such input
await program.run({ z: 1 });
// @ts-expect-error: another type of element
await program.run({ x: new Int32Array(4) });
// @ts-expect-error: only a scalar takes a number
await program.run({ x: 1 });
// @ts-expect-error: only a texture takes an image
await program.run({ x: canvas });
// @ts-expect-error: a texture takes no buffer
await program.run({ picture: buffer });
// @ts-expect-error: records are bytes
await program.run({ particles: [1, 2] });
// @ts-expect-error: no such size
await program.run({}, { m: 2 });
// @ts-expect-error: no such output
await program.run({}, {}, { read: ["z"] });
// @ts-expect-error: it was not read
(await program.run({}, {}, { read: [] })).out;
// @ts-expect-error: it is a texture
program.buffers.out;
// @ts-expect-error: not an encoder
program.encode(device);
// @ts-expect-error: no such tensor
await program.draw("z", canvas);
// @ts-expect-error: not a device
await load({ device: adapter });
