// The buffers and textures that commands name by number, and the bind groups made from them.

const CACHED_BIND_GROUPS = 8192;

/**
 * A resource's `spec` is a buffer's size in bytes, or a texture's `format`, `dimension`, `size`,
 * `mipLevels`, `storable` and, if it needs more flags, `usage`.
 */
export class Resources {
  /** What each number stands for now. */
  current = new Map();
  /** Set once an application has encoded work, which it may submit at any later time. */
  lent = false;
  #device;
  #specs = new Map();
  #bindGroups = new Map();

  constructor(device) {
    this.#device = device;
  }

  allocate(id, spec, staging = false) {
    const key = typeof spec === "number" ? spec : JSON.stringify(spec);
    if (this.#specs.get(id) === key) return false;
    const made = typeof spec === "number" ? this.#buffer(spec, staging) : this.#texture(spec);
    this.retire(id)?.destroy();
    this.#specs.set(id, key);
    this.current.set(id, made);
    return true;
  }

  /** The caller becomes its owner. */
  take(id) {
    const made = this.current.get(id);
    this.#specs.delete(id);
    this.current.delete(id);
    return made;
  }

  /** Frees the number for another. Gives the old one to destroy, unless encoded work may need it. */
  retire(id) {
    const old = this.take(id);
    if (old) this.#bindGroups.clear();
    return this.lent ? undefined : old;
  }

  /** For a number that may be used again, when bind groups must not bring the old one back. */
  discard(id) {
    this.take(id)?.destroy();
    this.#bindGroups.clear();
  }

  destroy() {
    for (const id of this.current.keys()) this.discard(id);
  }

  /** Uniforms lie in `arena`, at offsets that are given with each dispatch. */
  bindGroups(pipeline, { pipeline: id, ranges, uniforms, textures = [] }, arena) {
    const key = `${id}:${ranges}:${textures.map(Object.values)}`;
    let cached = this.#bindGroups.get(key);
    if (cached?.pipeline !== pipeline) {
      if (this.#bindGroups.size >= CACHED_BIND_GROUPS) this.#bindGroups.clear();
      const left = { ranges: [...ranges], uniforms: [...uniforms], textures: [...textures] };
      const groups = pipeline.groups.map((slots, index) => {
        const entries = slots.map((slot) => ({
          binding: slot.number,
          resource: this.#next(slot, left, arena),
        }));
        return this.#device.createBindGroup({ layout: pipeline.layouts[index], entries });
      });
      cached = { pipeline, groups };
      this.#bindGroups.set(key, cached);
    }
    return cached.groups;
  }

  #next({ kind, layout }, { ranges, uniforms, textures }, arena) {
    if (kind === "uniform") return { buffer: arena, size: uniforms.shift()[1] };
    if (kind === "sampler") return this.#sampler(textures.shift());
    if (kind === "texture" || kind === "storageTexture") {
      const { buffer, level, levels } = textures.shift();
      const view = { dimension: layout.viewDimension, baseMipLevel: level, mipLevelCount: levels };
      return this.current.get(buffer).createView(view);
    }
    const [buffer, offset, size] = ranges.shift();
    return { buffer: this.current.get(buffer), offset, size };
  }

  #buffer(size, staging) {
    const { MAP_READ, STORAGE, COPY_SRC, COPY_DST, INDIRECT, VERTEX, INDEX } = GPUBufferUsage;
    const usage = COPY_DST | (staging ? MAP_READ : STORAGE | COPY_SRC | INDIRECT | VERTEX | INDEX);
    return this.#device.createBuffer({ size, usage });
  }

  #texture({ format, dimension, size, mipLevels, storable, usage = 0 }) {
    const { TEXTURE_BINDING, STORAGE_BINDING, COPY_SRC, COPY_DST } = GPUTextureUsage;
    return this.#device.createTexture({
      format,
      dimension: dimension === "2d-array" ? "2d" : dimension,
      size,
      mipLevelCount: mipLevels,
      usage: usage | TEXTURE_BINDING | COPY_SRC | COPY_DST | (storable ? STORAGE_BINDING : 0),
    });
  }

  #sampler({ filter, address }) {
    return this.#device.createSampler({
      magFilter: filter,
      minFilter: filter,
      mipmapFilter: filter,
      addressModeU: address,
      addressModeV: address,
      addressModeW: address,
    });
  }
}
