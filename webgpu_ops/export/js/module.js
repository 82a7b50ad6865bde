// What an exported module's `load` does.

import { checkDevice, openDevice } from "./device.js";
import { Program } from "./program.js";
import { WeightsFile } from "./weights.js";

/** Gives a Program that is ready to run. */
export async function loadProgram(description, expectedWeights, { device, weights, onProgress }) {
  if (onProgress && typeof onProgress !== "function") {
    throw new TypeError(`onProgress must be a function, not ${onProgress}`);
  }
  if (device !== undefined) checkDevice(device, description);
  const program = new Program(device ?? (await openDevice(description)).device, description, {
    ownsDevice: !device,
  });
  const file = new WeightsFile(weights, expectedWeights, onProgress);
  const upload = async () => {
    await file.checkHeader();
    await program.stream((size) => file.take(size));
    await file.checkEnd();
  };
  try {
    await Promise.all([upload(), ...description.shaders.map((_, index) => program.compile(index))]);
  } catch (error) {
    file.close();
    program.destroy();
    throw error;
  }
  return program;
}

export function signature(tensors) {
  const type = ({ dtype, shape, format, fields, itemSize }) => ({
    dtype,
    shape: [...shape],
    ...(format && { format }),
    ...(fields && { fields, itemSize }),
  });
  return Object.fromEntries(tensors.map((each) => [each.name, type(each)]));
}

/** What the application sees of a Program. Its functions need no `this`. */
export function publicFace(program) {
  return {
    device: program.executor.device,
    get buffers() {
      return program.buffers;
    },
    get textures() {
      return program.textures;
    },
    get outputs() {
      return signature(program.description.outputs);
    },
    run: (inputs, sizes, { read } = {}) => program.run(inputs, sizes, { read }),
    encode: (encoder, inputs, sizes) => program.encode(encoder, inputs, sizes),
    read: (names) => program.results(names),
    draw: (name, canvas) => program.draw(name, canvas),
    resize: (sizes) => program.resize(sizes),
    reset: () => program.reset(),
    destroy: () => program.destroy(),
  };
}
