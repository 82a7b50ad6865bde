// Moves texels between textures and the host, whose rows have no padding.

const PITCH_STEP = 256;

/** The width, height and depth of one mip level. */
export function levelExtent({ size: [width, height, depth], dimension }, level) {
  const halved = (count) => Math.max(count >> level, 1);
  return [halved(width), halved(height), dimension === "3d" ? halved(depth) : depth];
}

/** The bytes from one row to the next, in a buffer that texels are copied through. */
export function pitchOf(rowBytes) {
  return Math.ceil(rowBytes / PITCH_STEP) * PITCH_STEP;
}

export function writeTexels(device, texture, mipLevel, extent, bytes) {
  const [, rows, depth] = extent;
  const layout = { bytesPerRow: bytes.length / (rows * depth), rowsPerImage: rows };
  device.queue.writeTexture({ texture, mipLevel }, bytes, layout, extent);
}

/** The executor's commands that read a named texture, through a buffer of this `id`. */
export function texelReading({ buffer: texture, level, size: bytes }, extent, id) {
  const rows = extent[1] * extent[2];
  const row = bytes / rows;
  const pitch = pitchOf(row);
  const range = { buffer: id, offset: 0, size: rows * pitch };
  const copy = { op: "copyTexels", texture, level, origin: [0, 0, 0], extent, pitch, ...range };
  return {
    buffers: [[id, range.size]],
    commands: [copy, { op: "read", ...range }, { op: "free", buffer: id }],
    unpack(padded) {
      const texels = new Uint8Array(bytes);
      for (let y = 0; y < rows; y++) {
        texels.set(padded.subarray(y * pitch, y * pitch + row), y * row);
      }
      return texels;
    },
  };
}
