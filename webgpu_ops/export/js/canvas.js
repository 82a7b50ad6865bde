// Shows a texture or a tensor on a canvas.

import { texelReading } from "./textures.js";

// For each type, an element of `words` as a brightness from 0 to 1.
const BRIGHTNESS = {
  float32: "bitcast<f32>(words[at])",
  float16: "unpack2x16float(words[at / 2])[at % 2]",
  int32: "f32(bitcast<i32>(words[at])) / 255",
  uint32: "f32(words[at]) / 255",
  bool: "f32(words[at] != 0)",
};
// By the number of channels: grey, red and green, opaque colours, and colours with alpha.
const COLOURS = ["", "vec4f(c.rrr, 1)", "vec4f(c.rg, 0, 1)", "vec4f(c.rgb, 1)", "c"];

function canvasShader(channels, source, premultiplied) {
  return `${source}
    @vertex fn corner(@builtin(vertex_index) n: u32) -> @builtin(position) vec4f {
      return vec4f(f32(n % 2) * 4 - 1, f32(n / 2) * 4 - 1, 0, 1);
    }
    @fragment fn colour(@builtin(position) place: vec4f) -> @location(0) vec4f {
      let c = saturate(pixel(vec2u(place.xy)));
      let shown = ${COLOURS[channels]};
      return vec4f(shown.rgb * ${premultiplied ? "shown.a" : 1}, shown.a);
    }`;
}

function tensorPixels(dtype, channels, width) {
  return `@group(0) @binding(0) var<storage, read> words: array<u32>;
    fn part(at: u32) -> f32 { return ${BRIGHTNESS[dtype]}; }
    fn pixel(place: vec2u) -> vec4f {
      var c = vec4f();
      for (var n = 0u; n < ${channels}; n++) {
        c[n] = part((place.y * ${width} + place.x) * ${channels} + n);
      }
      return c;
    }`;
}

function texturePixels(format) {
  const scalar = { uint: "u32", sint: "i32" }[format.slice(-4)];
  // A load makes sRGB linear, and the canvas wants it as it was stored.
  const srgb =
    "select(1.055 * pow(c.rgb, vec3f(1 / 2.4)) - 0.055, 12.92 * c.rgb, c.rgb < vec3f(0.0031308))";
  return `@group(0) @binding(0) var texels: texture_2d<${scalar ?? "f32"}>;
    fn pixel(place: vec2u) -> vec4f {
      let c = vec4f(textureLoad(texels, place, 0)) / ${scalar ? 255 : 1};
      return ${format.endsWith("srgb") ? `vec4f(${srgb}, c.a)` : "c"};
    }`;
}

/** Its height, width and channels. Leading axes of size 1 do not count. */
function pictureShape({ name, dtype, shape, format, dimension, length }) {
  const axes = [...shape];
  const fits = () => axes.length === 2 || (axes.length === 3 && axes[2] <= 4);
  while (!fits() && axes[0] === 1) axes.shift();
  if (fits() && length && (format ? dimension === "2d" : dtype in BRIGHTNESS)) {
    return [axes[0], axes[1], axes[2] ?? 1];
  }
  throw new TypeError(
    `"${name}" is ${dtype} of shape [${shape}], but a picture is a 2d texture, or numbers of ` +
      "shape [height, width] or [height, width, 1 to 4]",
  );
}

export class Painter {
  #executor;
  #device;
  // An entry of the description is dropped with its sizes, and its pipeline with it.
  #pipelines = new WeakMap();

  constructor(executor) {
    this.#executor = executor;
    this.#device = executor.device;
  }

  /** The canvas takes the picture's size. */
  async paint(tensor, canvas) {
    if (typeof canvas?.getContext !== "function") {
      throw new TypeError(`canvas must be a canvas element or an OffscreenCanvas, not ${canvas}`);
    }
    const [height, width] = pictureShape(tensor);
    const most = this.#device.limits.maxTextureDimension2D;
    if (Math.max(height, width) > most) {
      throw new RangeError(`"${tensor.name}" is too large for a canvas of at most ${most} a side`);
    }
    // A canvas keeps the first kind of context that it is asked for. Chromium loses its software
    // device when that draws on a canvas.
    const software = this.#device.adapterInfo?.architecture === "swiftshader";
    const [first, second] = software ? ["2d", "webgpu"] : ["webgpu", "2d"];
    const context = canvas.getContext(first) ?? canvas.getContext(second);
    if (!context) throw new TypeError("canvas has a context other than webgpu or 2d");
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    await this.#executor.checked(() => {
      if (context.putImageData) return this.#paintThroughHost(tensor, context);
      const format = navigator.gpu.getPreferredCanvasFormat();
      context.configure({ device: this.#device, format, alphaMode: "premultiplied" });
      this.#render(tensor, context.getCurrentTexture(), true);
    });
  }

  async #paintThroughHost(tensor, pen) {
    const { width, height } = pen.canvas;
    const [size, usage] = [[width, height, 1], GPUTextureUsage.RENDER_ATTACHMENT];
    this.#executor.allocate("canvas", { format: "rgba8unorm", dimension: "2d", size, usage });
    this.#render(tensor, this.#executor.buffers.get("canvas"), false);
    const drawn = { buffer: "canvas", level: 0, size: 4 * width * height };
    const reading = texelReading(drawn, size, "canvas rows");
    const [rows] = await this.#executor.run(reading);
    pen.putImageData(
      new ImageData(new Uint8ClampedArray(reading.unpack(rows).buffer), width),
      0,
      0,
    );
  }

  #pipeline(tensor, format, premultiplied) {
    const [, width, channels] = pictureShape(tensor);
    const known = this.#pipelines.get(tensor);
    if (known?.premultiplied === premultiplied) return known.pipeline;
    const source = tensor.format
      ? texturePixels(tensor.format)
      : tensorPixels(tensor.dtype, channels, width);
    const module = this.#device.createShaderModule({
      code: canvasShader(channels, source, premultiplied),
    });
    const pipeline = this.#device.createRenderPipeline({
      layout: "auto",
      vertex: { module },
      fragment: { module, targets: [{ format }] },
    });
    this.#pipelines.set(tensor, { premultiplied, pipeline });
    return pipeline;
  }

  #render(tensor, target, premultiplied) {
    const device = this.#device;
    const pipeline = this.#pipeline(tensor, target.format, premultiplied);
    const source = this.#executor.buffers.get(tensor.buffer);
    const resource = tensor.format
      ? source.createView({ baseMipLevel: tensor.level, mipLevelCount: 1 })
      : { buffer: source, size: tensor.size };
    const layout = pipeline.getBindGroupLayout(0);
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginRenderPass({
      colorAttachments: [{ view: target.createView(), loadOp: "clear", storeOp: "store" }],
    });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout, entries: [{ binding: 0, resource }] }));
    pass.draw(3);
    pass.end();
    device.queue.submit([encoder.finish()]);
  }
}
