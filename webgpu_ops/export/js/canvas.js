// Shows a texture or a tensor on a canvas, without reading it back.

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

function canvasShader(channels, source) {
  return `${source}
    @vertex fn corner(@builtin(vertex_index) n: u32) -> @builtin(position) vec4f {
      return vec4f(f32(n % 2) * 4 - 1, f32(n / 2) * 4 - 1, 0, 1);
    }
    @fragment fn colour(@builtin(position) place: vec4f) -> @location(0) vec4f {
      let c = saturate(pixel(vec2u(place.xy)));
      let shown = ${COLOURS[channels]};
      return vec4f(shown.rgb * shown.a, shown.a);
    }`;
}

function tensorPixels(dtype, channels) {
  return `override width: u32;
    @group(0) @binding(0) var<storage, read> words: array<u32>;
    fn part(at: u32) -> f32 { return ${BRIGHTNESS[dtype]}; }
    fn pixel(place: vec2u) -> vec4f {
      var c = vec4f();
      for (var n = 0u; n < ${channels}; n++) {
        c[n] = part((place.y * width + place.x) * ${channels} + n);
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
  #device;
  #format = navigator.gpu.getPreferredCanvasFormat();
  // By tensor's name, for its latest width.
  #pipelines = new Map();

  constructor(device) {
    this.#device = device;
  }

  /** `resource` holds the tensor. The canvas takes the picture's size. */
  paint(tensor, resource, canvas) {
    if (typeof canvas?.getContext !== "function") {
      throw new TypeError(`canvas must be a canvas element or an OffscreenCanvas, not ${canvas}`);
    }
    const [height, width, channels] = pictureShape(tensor);
    const most = this.#device.limits.maxTextureDimension2D;
    if (Math.max(height, width) > most) {
      throw new RangeError(`"${tensor.name}" is too large for a canvas of at most ${most} a side`);
    }
    // A canvas keeps the first kind of context that it was asked for.
    const context = canvas.getContext("webgpu");
    const pen = context ? null : canvas.getContext("2d");
    if (!context && !pen) throw new TypeError("canvas has a context other than webgpu or 2d");
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    const target = context ?? new OffscreenCanvas(width, height).getContext("webgpu");
    this.#render(this.#pipeline(tensor, width, channels), tensor, resource, target);
    pen?.clearRect(0, 0, width, height);
    pen?.drawImage(target.canvas, 0, 0);
  }

  #pipeline({ name, dtype, format }, width, channels) {
    const known = this.#pipelines.get(name);
    if (known?.width === width && known.channels === channels) return known.pipeline;
    const device = this.#device;
    const source = format ? texturePixels(format) : tensorPixels(dtype, channels);
    const module = device.createShaderModule({ code: canvasShader(channels, source) });
    const pipeline = device.createRenderPipeline({
      layout: "auto",
      vertex: { module },
      fragment: { module, constants: format ? {} : { width }, targets: [{ format: this.#format }] },
    });
    this.#pipelines.set(name, { width, channels, pipeline });
    return pipeline;
  }

  #render(pipeline, { format, level, size }, source, context) {
    const device = this.#device;
    context.configure({ device, format: this.#format, alphaMode: "premultiplied" });
    const resource = format
      ? source.createView({ baseMipLevel: level, mipLevelCount: 1 })
      : { buffer: source, size };
    const layout = pipeline.getBindGroupLayout(0);
    const view = context.getCurrentTexture().createView();
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginRenderPass({
      colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }],
    });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout, entries: [{ binding: 0, resource }] }));
    pass.draw(3);
    pass.end();
    device.queue.submit([encoder.finish()]);
  }
}
