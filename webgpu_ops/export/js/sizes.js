// Works out a description for the sizes that are given at run time. export/sizes.py marks what
// follows from them, under the key `sized`. An expression is a number, a name, or [sign, ...operands].

import { levelExtent, pitchOf } from "./textures.js";

const SIZE_OPERATORS = {
  "+": (a, b) => a + b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / b),
};
const SIZE_SCALARS = {
  u32: { setter: "setUint32", least: 0, most: 2 ** 32 - 1 },
  i32: { setter: "setInt32", least: -(2 ** 31), most: 2 ** 31 - 1 },
  f32: { setter: "setFloat32", least: -Infinity, most: Infinity },
};
// Built-in kernels index with i32.
const LARGEST_SIZED_BUFFER = 2 ** 31;
const MOST_GRID_PARTS = 2 ** 17;
const ZERO_TEXEL_BYTES = 8 << 20;

function formulaOf(expression) {
  if (!Array.isArray(expression)) return expression;
  const [sign, ...operands] = expression;
  return `(${operands.map(formulaOf).join(` ${sign} `)})`;
}

function checkSizes(known, sizes) {
  for (const [name, value] of Object.entries(sizes)) {
    if (!Object.hasOwn(known, name)) {
      const names = Object.keys(known).map((each) => `"${each}"`);
      throw new TypeError(
        `there is no size "${name}"; the sizes are ${names.join(", ") || "none"}`,
      );
    }
    if (!Number.isSafeInteger(value) || value < 0) {
      const Kind = typeof value === "number" ? RangeError : TypeError;
      const given = { string: `"${value}"`, bigint: `${value}n` }[typeof value] ?? value;
      throw new Kind(`size "${name}" must be a whole number of at least 0, not ${given}`);
    }
  }
}

/** The start and the length of each piece of `count` things. */
function* piecesOf(count, most) {
  for (let start = 0; start < count; start += most) yield [start, Math.min(most, count - start)];
}

class Resizing {
  #sizes;
  #limits;
  #buffers;
  #data;
  #added = [];
  #end;

  constructor(description, data, sizes, limits) {
    [this.#sizes, this.#limits] = [sizes, limits];
    this.#buffers = [...description.buffers];
    this.#data = data.slice();
    this.#end = data.length;
  }

  describe(description, previous) {
    const sized = description.sized.map((each) => this.#resource(each));
    const reshaped = sized.filter(({ at }, index) => `${at}` !== `${previous.sized[index].at}`);
    const commands = (list) => list.flatMap((each) => this.#command(each));
    const steps = Object.entries(description.steps).map(([name, list]) => [name, commands(list)]);
    return {
      ...description,
      sized,
      inputs: description.inputs.map((each) => this.#entry(each)),
      outputs: description.outputs.map((each) => this.#entry(each)),
      step: commands(description.step),
      steps: Object.fromEntries(steps),
      reshaped: reshaped.map((each) => each.buffer),
      refill: reshaped.filter((each) => each.pattern?.some(Boolean)).map((x) => this.#refill(x)),
      buffers: this.#buffers,
    };
  }

  /** The kept bytes with their uniforms changed, and then all that was added. */
  get data() {
    const joined = new Uint8Array(this.#end);
    joined.set(this.#data);
    for (const [at, bytes] of this.#added) joined.set(bytes, at);
    return joined;
  }

  #refuse(cause) {
    const sizes = Object.entries(this.#sizes).map(([name, value]) => `${name} ${value}`);
    throw new RangeError(`at ${sizes.join(" and ")}, ${cause}`);
  }

  #checkLimit(needed, limit, what) {
    const most = this.#limits[limit];
    if (needed > most) this.#refuse(`${what}, but the device's limit ${limit} is ${most}`);
  }

  #value(expression) {
    if (typeof expression === "string") return this.#sizes[expression];
    if (!Array.isArray(expression)) return expression;
    const [sign, ...operands] = expression;
    return operands
      .map((each) => this.#value(each))
      .reduce((a, b) => {
        const value = SIZE_OPERATORS[sign](a, b);
        if (Number.isSafeInteger(value)) return value;
        const cause = b ? "is too large for any device's limits" : "divides by zero";
        return this.#refuse(`${formulaOf(expression)} ${cause}`);
      });
  }

  #counts(expressions, what) {
    const counts = expressions.map((each) => this.#value(each));
    if (Math.min(...counts) < 0) this.#refuse(`${what} would be [${counts}], which is negative`);
    return counts;
  }

  #store(bytes) {
    this.#added.push([this.#end, bytes]);
    this.#end += bytes.length;
    return this.#end - bytes.length;
  }

  #resource(resource) {
    const { buffer, name, shape, needs } = resource;
    const label = name === null ? `a ${needs ? "tensor" : "texture"}` : `"${name}"`;
    const at = this.#counts(shape, `the shape of ${label}`);
    if (needs) {
      const size = Math.max(16, ...needs.map((each) => this.#value(each)));
      const what = `${label} of shape [${at}] takes ${size} bytes`;
      this.#checkLimit(size, "maxBufferSize", what);
      if (size > LARGEST_SIZED_BUFFER) this.#refuse(`${what}, and the limit is 2 GiB`);
      this.#buffers[buffer] = size;
    } else {
      this.#buffers[buffer] = this.#texture(
        this.#buffers[buffer],
        at,
        `${label} has shape [${at}]`,
      );
    }
    return { ...resource, at };
  }

  #texture(layout, shape, what) {
    const { dimension, mipLevels } = layout;
    const sides = dimension === "2d-array" ? shape.slice(1) : shape;
    const longest = Math.max(...sides);
    if (shape.includes(0)) this.#refuse(`${what}, but a texture cannot be empty`);
    if (sides !== shape) this.#checkLimit(shape[0], "maxTextureArrayLayers", what);
    this.#checkLimit(longest, `maxTextureDimension${dimension[0]}D`, what);
    if (longest < 2 ** (mipLevels - 1)) {
      this.#refuse(`${what}, which is too small for ${mipLevels} mip levels`);
    }
    return { ...layout, size: [...shape.toReversed(), 1, 1].slice(0, 3) };
  }

  #entry(entry) {
    if (!entry.sized) return entry;
    const { shape, length, size } = entry.sized;
    const counts = this.#counts(shape, `the shape of "${entry.name}"`);
    return { ...entry, shape: counts, length: this.#value(length), size: this.#value(size) };
  }

  /** A tensor that `full` made starts as its element repeated, at any shape. */
  #refill({ buffer, pattern }) {
    const size = this.#buffers[buffer];
    const bytes = new Uint8Array(size);
    bytes.set(pattern);
    for (let done = pattern.length; done < size; done *= 2) bytes.copyWithin(done, 0, done);
    return { op: "write", buffer, offset: 0, size, at: this.#store(bytes) };
  }

  #command(command) {
    const { op, sized } = command;
    if (!sized) return [command];
    if (sized.dropped) return [];
    if (op === "clear") return [{ ...command, size: this.#value(sized.size) }];
    return op === "dispatch" ? this.#dispatch(command) : this.#zeroTexels(command);
  }

  #dispatch(command) {
    const { kernel, uniforms, ranges, grid } = command.sized;
    const workgroups = grid && this.#counts(grid.workgroups, `the grid of ${kernel}`);
    if (workgroups?.includes(0)) return [];
    for (const uniform of uniforms) this.#setUniform(command, uniform);
    const bound = [...command.ranges];
    for (const range of ranges) {
      bound[range.index] = [bound[range.index][0], 0, this.#bindingSize(kernel, range)];
    }
    const dispatch = { ...command, ranges: bound };
    return grid ? this.#inParts(dispatch, workgroups) : [dispatch];
  }

  #setUniform({ uniforms, sized }, { name, block, offset, scalar, value: expression }) {
    const value = this.#value(expression);
    const { setter, least, most } = SIZE_SCALARS[scalar];
    if (value < least || value > most) {
      this.#refuse(`${sized.kernel}: '${name}' would be ${value}, which does not fit ${scalar}`);
    }
    new DataView(this.#data.buffer)[setter](uniforms[block][0] + offset, value, true);
  }

  #bindingSize(kernel, { name, size, bytes = size, least = 1, start = 0, stride = 1 }) {
    const given = this.#value(bytes);
    const what = `${kernel}: '${name}' would have ${given} bytes`;
    this.#checkLimit(this.#value(size), "maxStorageBufferBindingSize", what);
    if (given < least) this.#refuse(`${what}, but needs at least ${least}`);
    if ((given - start) % stride) this.#refuse(`${what}, but its elements take ${stride} each`);
    return this.#value(size);
  }

  /** Each part has the uniform wo_Grid of shaders/runtime/entry.wgsl.j2, which says where it is. */
  #inParts(dispatch, whole) {
    const { kernel, grid } = dispatch.sized;
    const most = this.#limits.maxComputeWorkgroupsPerDimension;
    const count = whole.reduce((product, each) => product * Math.ceil(each / most), 1);
    const tooWide = whole.some((each, axis) => each * grid.workgroupSize[axis] >= 2 ** 32);
    if (tooWide || count > MOST_GRID_PARTS) {
      this.#refuse(`${kernel}: a grid of [${whole}] workgroups is past the limit of 32-bit ids`);
    }
    const parts = [];
    for (const [x, width] of piecesOf(whole[0], most)) {
      for (const [y, height] of piecesOf(whole[1], most)) {
        for (const [z, depth] of piecesOf(whole[2], most)) {
          const place = new Uint8Array(Uint32Array.of(x, y, z, 0, ...whole, 0).buffer);
          parts.push({
            ...dispatch,
            uniforms: dispatch.uniforms.with(grid.block, [this.#store(place), place.length]),
            workgroups: [width, height, depth],
            load: grid.load * width * height * depth,
          });
        }
      }
    }
    return parts;
  }

  /** WebGPU clears only buffers, so a texture's level is copied from one, some rows at a time. */
  #zeroTexels(copy) {
    const { buffer, texture, level, sized } = copy;
    const [width, height, depth] = levelExtent(this.#buffers[texture], level);
    const pitch = pitchOf(width * sized.zeroTexelsOf);
    const most = Math.min(height, Math.ceil(ZERO_TEXEL_BYTES / pitch));
    const range = { buffer, offset: 0, size: most * pitch };
    this.#buffers[buffer] = Math.max(this.#buffers[buffer], range.size);
    const commands = [{ op: "clear", ...range }];
    for (let z = 0; z < depth; z++) {
      for (const [y, rows] of piecesOf(height, most)) {
        commands.push({ ...copy, ...range, pitch, origin: [0, y, z], extent: [width, rows, 1] });
      }
    }
    return commands;
  }
}

/**
 * The exported description and its data, at these sizes. It lists as `reshaped` the buffers whose
 * shapes differ from those in `previous`, and its `refill` commands fill those that are not zeros.
 * Throws if the sizes do not fit the `limits`.
 */
export function atSizes(description, data, sizes, limits, previous = description) {
  checkSizes(description.sizes, sizes);
  if (!Object.keys(description.sizes).length) return { description, data };
  const resizing = new Resizing(description, data, sizes, limits);
  return { description: resizing.describe(description, previous), data: resizing.data };
}
