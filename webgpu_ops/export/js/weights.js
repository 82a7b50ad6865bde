// Reads a module's weights as they arrive. export/module.py writes the file.

import { bytesOf } from "./values.js";

// The header has a mark, the format's version and a hash.
const MARK_BYTES = 8;

async function* weightChunks(source) {
  const bytes = bytesOf(source);
  if (bytes) return yield bytes;
  const given = source instanceof Blob ? new Response(source) : source;
  const failed = (cause) => {
    const message = `cannot fetch the weights from ${source.url ?? source}: ${cause.message}`;
    throw new Error(message, { cause });
  };
  const response = given instanceof Response ? given : await fetch(given).catch(failed);
  if (!response.ok) failed(new Error(response.status));
  const reader = response.body?.getReader();
  try {
    while (reader) {
      const { done, value } = await reader.read().catch(failed);
      if (done) break;
      yield value;
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}

export class WeightsFile {
  #chunks;
  #rest = new Uint8Array();
  #header;
  #total;
  #loaded = 0;
  #onProgress;

  constructor(source, { header, size }, onProgress) {
    this.#chunks = weightChunks(source);
    this.#header = header;
    this.#total = header.length + size;
    this.#onProgress = onProgress;
  }

  async checkHeader() {
    const header = this.#header;
    const found = await this.#upTo(header.length);
    const agrees = (length) => header.slice(0, length).every((byte, at) => byte === found[at]);
    if (found.length < header.length || !agrees(MARK_BYTES)) {
      throw new Error("the weights are not a file from webgpu-ops");
    }
    if (!agrees(MARK_BYTES + 4)) {
      const format = new DataView(found.buffer).getUint32(MARK_BYTES, true);
      throw new Error(`the weights are in format ${format}, which this module does not read`);
    }
    if (!agrees(header.length)) throw new Error("the weights come from another export");
  }

  /** The next `size` bytes. */
  async take(size) {
    const bytes = await this.#upTo(size);
    if (bytes.length < size) throw this.#wrongLength();
    return bytes;
  }

  async checkEnd() {
    this.#loaded += this.#rest.length;
    for await (const chunk of this.#chunks) this.#loaded += chunk.length;
    if (this.#loaded !== this.#total) throw this.#wrongLength();
  }

  /** Stops the download. */
  close() {
    this.#chunks.return();
  }

  async #upTo(size) {
    const bytes = new Uint8Array(size);
    let filled = 0;
    while (filled < size) {
      if (!this.#rest.length) {
        const { done, value } = await this.#chunks.next();
        if (done) break;
        this.#rest = value;
      }
      const part = this.#rest.subarray(0, size - filled);
      bytes.set(part, filled);
      this.#rest = this.#rest.subarray(part.length);
      filled += part.length;
      this.#loaded += part.length;
      this.#onProgress?.({ loaded: this.#loaded, total: this.#total });
    }
    return bytes.subarray(0, filled);
  }

  #wrongLength() {
    return new Error(`the weights should be ${this.#total} bytes, not ${this.#loaded}`);
  }
}
