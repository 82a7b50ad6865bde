// What an exported module's `load` does.

import { openDevice, Program } from "./program.js";

// The weights start with a mark, the format's version and a hash; see export/module.py.
const MARK_BYTES = 8;

async function fetchWeights(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (ArrayBuffer.isView(source)) {
    return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  }
  const response = await fetch(source).catch((cause) => {
    throw new Error(`cannot fetch the weights from ${source}: ${cause.message}`, { cause });
  });
  if (!response.ok) throw new Error(`cannot fetch the weights from ${source}: ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

function withoutHeader(file, { header, size }) {
  const agrees = (length) => header.slice(0, length).every((byte, index) => byte === file[index]);
  if (file.length < header.length || !agrees(MARK_BYTES)) {
    throw new Error("the weights are not a file from webgpu-ops");
  }
  if (!agrees(MARK_BYTES + 4)) {
    const format = new DataView(file.buffer, file.byteOffset).getUint32(MARK_BYTES, true);
    throw new Error(`the weights are in format ${format}, which this module does not read`);
  }
  if (!agrees(header.length)) throw new Error("the weights come from another export");
  if (file.length !== header.length + size) {
    throw new Error(`the weights should be ${header.length + size} bytes, not ${file.length}`);
  }
  return file.subarray(header.length);
}

export async function loadProgram(description, expectedWeights, source) {
  const { device } = await openDevice(description);
  const program = new Program(device, description);
  try {
    await Promise.all([
      fetchWeights(source).then((file) => program.upload(withoutHeader(file, expectedWeights))),
      ...description.shaders.map((_, index) => program.compile(index)),
    ]);
  } catch (error) {
    device.destroy();
    throw error;
  }
  return {
    run: (inputs) => program.run(inputs),
    reset: () => program.reset(),
    destroy: () => device.destroy(),
  };
}

export function signature(tensors) {
  return Object.fromEntries(tensors.map(({ name, dtype, shape }) => [name, { dtype, shape }]));
}
