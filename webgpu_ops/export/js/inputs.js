// Checks what is given for an input, and works out how it reaches the device.

import { writeTexels } from "./textures.js";
import { bytesOf, encodeTensor } from "./values.js";

// Each kind of image, and the names of its own width and height.
const IMAGE_KINDS = {
  ImageBitmap: ["width", "height"],
  ImageData: ["width", "height"],
  OffscreenCanvas: ["width", "height"],
  HTMLCanvasElement: ["width", "height"],
  HTMLImageElement: ["naturalWidth", "naturalHeight"],
  HTMLVideoElement: ["videoWidth", "videoHeight"],
  VideoFrame: ["displayWidth", "displayHeight"],
};
const COPY_SHADER = `
@group(0) @binding(0) var<storage, read> given: array<u32>;
@group(0) @binding(1) var<storage, read_write> own: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
  for (var at = id.x; at < arrayLength(&own); at += 64 * grid.x) { own[at] = given[at]; }
}`;

/** The height and width of an image or a GPUTexture, or null for anything else. */
export function imageShape(value) {
  if (value instanceof GPUTexture) return [value.height, value.width];
  // A worker has no elements.
  const kind = Object.keys(IMAGE_KINDS).find(
    (x) => globalThis[x] && value instanceof globalThis[x],
  );
  return kind ? IMAGE_KINDS[kind].map((axis) => value[axis]).reverse() : null;
}

export function inputFailure(name, cause) {
  return new Error(`input "${name}" cannot be copied: ${cause.message}`, { cause });
}

/** An input's `value` may be the `memory` of another, which is then overwritten only afterwards. */
export function sourcesFirst(writes) {
  const [left, ordered] = [[...writes], []];
  while (left.length) {
    const isNeeded = (each) => left.some((other) => other !== each && other.value === each.memory);
    const free = left.findIndex((each) => !isNeeded(each));
    if (free < 0) {
      const names = left.map(({ name }) => `"${name}"`).join(" and ");
      throw new TypeError(`inputs ${names} are given each other's memory; copy one of them first`);
    }
    ordered.push(...left.splice(free, 1));
  }
  return ordered;
}

/** Firefox cannot copy an ImageData to a texture, and a canvas would round translucent colours. */
function texelsOf({ data }, { format, dtype, shape }) {
  if (format.startsWith("rgba8") && data instanceof Uint8ClampedArray) return bytesOf(data);
  const channels = shape[2] ?? 1;
  const order = format.startsWith("bgra") ? [2, 1, 0, 3] : [0, 1, 2, 3];
  const full = data instanceof Uint8ClampedArray ? 255 : 1;
  const texels = new (dtype === "uint8" ? Uint8ClampedArray : Float32Array)(
    (data.length / 4) * channels,
  );
  const scale = (dtype === "uint8" ? 255 : 1) / full;
  return texels.map((_, at) => scale * data[4 * Math.floor(at / channels) + order[at % channels]]);
}

/** Nor can it copy a video's frame, so that goes through a canvas. */
function stillOf(image, [height, width]) {
  if (!("videoWidth" in image || "displayWidth" in image)) return image;
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return canvas;
}

/** Each method gives `bytes` for the input's buffer, or a `copy(encoder, target)` that fills it. */
export class InputWriter {
  #device;
  #copier = null;
  /** Textures that must last until their copies are submitted. */
  staged = [];

  constructor(device) {
    this.#device = device;
  }

  forTensor(tensor, value) {
    if (value instanceof GPUBuffer) return { copy: this.#fromBuffer(tensor, value) };
    if (imageShape(value)) {
      throw new TypeError(`input "${tensor.name}" is a tensor, and only a texture takes an image`);
    }
    return { bytes: encodeTensor(tensor, value) };
  }

  forTexture(tensor, extent, value) {
    const shape = imageShape(value);
    if (value instanceof GPUBuffer) {
      throw new TypeError(`input "${tensor.name}" is a texture, so it cannot take a GPUBuffer`);
    }
    if (shape) checkImage(tensor, extent, value, shape);
    // An image can be copied only on the queue, so a texture of its own keeps the encoder's order.
    let source = value;
    if (!shape || value instanceof ImageData) {
      const texels = shape ? texelsOf(value, tensor) : value;
      source = this.#fromTexels(tensor, extent, encodeTensor(tensor, texels));
    } else if (!(value instanceof GPUTexture)) {
      source = this.#fromImage(tensor, extent, value, shape);
    }
    const copy = (encoder, texture) => {
      if (source === texture && tensor.level === 0) return;
      encoder.copyTextureToTexture(
        { texture: source },
        { texture, mipLevel: tensor.level },
        extent,
      );
    };
    return { copy };
  }

  #fromBuffer({ name, size, shape }, source) {
    const { COPY_SRC, STORAGE } = GPUBufferUsage;
    const described = `input "${name}" is a GPUBuffer`;
    if (source.size < size) {
      throw new RangeError(`${described} of ${source.size} bytes, but [${shape}] takes ${size}`);
    }
    if (!(source.usage & (COPY_SRC | STORAGE))) {
      throw new TypeError(`${described} with neither COPY_SRC nor STORAGE in its usage`);
    }
    if (source.mapState !== "unmapped") throw new TypeError(`${described} that is still mapped`);
    return (encoder, target) => {
      if (source === target) return;
      if (source.usage & COPY_SRC) encoder.copyBufferToBuffer(source, 0, target, 0, size);
      else this.#copyByKernel(encoder, source, target, size);
    };
  }

  #copyByKernel(encoder, source, target, size) {
    const device = this.#device;
    this.#copier ??= device.createComputePipeline({
      layout: "auto",
      compute: { module: device.createShaderModule({ code: COPY_SHADER }) },
    });
    const entries = [source, target].map((buffer, binding) => ({
      binding,
      resource: { buffer, size },
    }));
    const layout = this.#copier.getBindGroupLayout(0);
    const pass = encoder.beginComputePass();
    pass.setPipeline(this.#copier);
    pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
    pass.dispatchWorkgroups(Math.min(Math.ceil(size / 256), 65535));
    pass.end();
  }

  #fromTexels(tensor, extent, bytes) {
    const texture = this.#stage(tensor, extent, 0);
    writeTexels(this.#device, texture, 0, extent, bytes);
    return texture;
  }

  #fromImage(tensor, extent, image, shape) {
    const texture = this.#stage(tensor, extent, GPUTextureUsage.RENDER_ATTACHMENT);
    try {
      const source = stillOf(image, shape);
      this.#device.queue.copyExternalImageToTexture({ source }, { texture }, extent);
    } catch (cause) {
      throw inputFailure(tensor.name, cause);
    }
    return texture;
  }

  #stage({ format, dimension }, size, extraUsage) {
    const usage = GPUTextureUsage.COPY_SRC | GPUTextureUsage.COPY_DST | extraUsage;
    const descriptor = { format, size, usage, dimension: dimension.slice(0, 2) };
    this.staged.push(this.#device.createTexture(descriptor));
    return this.staged.at(-1);
  }
}

function checkImage(tensor, [width, height, depth], image, [rows, columns]) {
  const { name, format, dimension, takesImage } = tensor;
  const described = `input "${name}"`;
  if (!rows || !columns)
    throw new TypeError(`${described} is an image that is empty or not loaded`);
  if (rows !== height || columns !== width) {
    throw new RangeError(
      `${described} must be ${width} wide and ${height} high, not ${columns} and ${rows}`,
    );
  }
  if (!(image instanceof GPUTexture)) {
    if (takesImage) return;
    throw new TypeError(`${described} is a ${dimension} ${format} texture, which takes no image`);
  }
  if (image.format !== format || image.depthOrArrayLayers !== depth) {
    throw new TypeError(`${described} must be a GPUTexture of format ${format} and depth ${depth}`);
  }
  if (!(image.usage & GPUTextureUsage.COPY_SRC)) {
    throw new TypeError(`${described} is a GPUTexture without COPY_SRC in its usage`);
  }
}
