// An input's values from a visitor's file: a .npy array or a picture.

import {
  countOf,
  fitted,
  NUMBER_TYPES,
  placeInRecords,
  placesOf,
  stridesOf,
  writeNumbers,
} from "./columns.js";
import { channelOrder } from "./look.js";
import { isNpy, readNpy } from "./npy.js";
import { listed, shapeText } from "./words.js";

const LUMA = [0.299, 0.587, 0.114];
// A larger canvas may read as blank, without an error.
const LONGEST_PICTURE = 16384;
const PACKED_FORMAT = /^(rgb10|rg11|rgb9)/;

/** The sizes at which `axes`, each a number or a size's name, make `shape`; or null. */
function sizesFor(axes, shape) {
  if (axes.length !== shape.length) {
    const [fewer, smaller] = [axes, shape].map((all) => all.filter((size) => size !== 1));
    return fewer.length === smaller.length ? sizesFor(fewer, smaller) : null;
  }
  const named = axes.map((axis, index) => [axis, shape[index]]);
  const sizes = new Map(named.filter(([axis]) => typeof axis === "string"));
  return named.every(([axis, size]) => (sizes.get(axis) ?? axis) === size) ? sizes : null;
}

function packRecords(input, { shape, columns }) {
  const [size, fields] = [input.itemSize, placesOf(input)];
  const bytes = new Uint8Array(size * countOf(shape));
  const [ours, theirs] = [fields, columns].map((all) => all.map((each) => each.name));
  if (String(ours.toSorted()) !== String(theirs.toSorted())) {
    const found = theirs.some(Boolean) ? `the fields ${listed(theirs)}` : "no fields";
    throw new Error(`it has ${found}, and the input has ${listed(ours)}`);
  }
  for (const field of fields) {
    const place = placeInRecords(field, shape, stridesOf(shape, size));
    const column = columns.find(({ name }) => name === field.name);
    if (String(column.shape) !== String(place.shape)) {
      const [found, wanted] = [column.shape, place.shape].map(shapeText);
      throw new Error(`its field ${field.name} is ${found}, not ${wanted}`);
    }
    writeNumbers(bytes, place, fitted(column.values, field.dtype));
  }
  return bytes;
}

function inputFromNpy(bytes, input, axes) {
  const { dtype, fields } = input;
  const array = readNpy(bytes);
  const sizes = sizesFor(axes, array.shape);
  if (!sizes) {
    throw new Error(
      `its shape is ${shapeText(array.shape)}, and the input's is ${shapeText(axes)}`,
    );
  }
  if (fields) return { values: packRecords(input, array), sizes, remarks: [] };
  if (array.columns[0]?.name !== "") throw new Error(`it holds records, and the input ${dtype}`);
  return { values: fitted(array.columns[0].values, dtype), sizes, remarks: [] };
}

/** How an input holds a picture, or null if it cannot. `planar` has the channels first. */
export function pictureAxes({ fields, format }, axes) {
  const [first, second, third, more] = axes.filter((size) => size !== 1);
  const isChannels = (size) => size === 3 || size === 4;
  if (fields || PACKED_FORMAT.test(format)) return null;
  if (second === undefined || more !== undefined) return null;
  if (third === undefined) return { height: first, width: second, channels: 1 };
  if (isChannels(third)) return { height: first, width: second, channels: third };
  return isChannels(first) ? { height: second, width: third, channels: first, planar: true } : null;
}

/** The middle of the picture, scaled to cover `width` by `height`. */
function pixelsOf(bitmap, width, height) {
  const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  const scale = Math.max(width / bitmap.width, height / bitmap.height);
  const [across, down] = [scale * bitmap.width, scale * bitmap.height];
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, (width - across) / 2, (height - down) / 2, across, down);
  return pen.getImageData(0, 0, width, height).data;
}

function inputFromPicture(bitmap, input, axes) {
  const layout = pictureAxes(input, axes);
  if (!layout)
    throw new Error(
      `a picture does not fit ${shapeText(axes)} values of ${input.format ?? input.dtype}`,
    );
  const named = [
    [layout.height, bitmap.height],
    [layout.width, bitmap.width],
  ];
  const sizes = new Map(named.filter(([axis]) => typeof axis === "string"));
  const [height, width] = named.map(([axis]) => sizes.get(axis) ?? axis);
  if (Math.max(height, width) > LONGEST_PICTURE) {
    throw new Error(
      `it needs ${height} × ${width} pixels, and a side's limit is ${LONGEST_PICTURE}`,
    );
  }
  const { channels, planar } = layout;
  const [pixels, count] = [pixelsOf(bitmap, width, height), height * width];
  const values = new NUMBER_TYPES[input.dtype][2](count * channels);
  const round = input.dtype.startsWith("float") ? Number : Math.round;
  const order = channelOrder(input.format);
  let translucent = false;
  for (let pixel = 0, at = 0; pixel < count; pixel++, at += 4) {
    const grey = LUMA[0] * pixels[at] + LUMA[1] * pixels[at + 1] + LUMA[2] * pixels[at + 2];
    for (let channel = 0; channel < channels; channel++) {
      const index = planar ? channel * count + pixel : pixel * channels + channel;
      values[index] = round(
        ((channels > 1 ? pixels[at + order[channel]] : grey) * input.white) / 255,
      );
    }
    translucent ||= pixels[at + 3] < 255;
  }
  const remarks = [
    (height !== bitmap.height || width !== bitmap.width) && "scaled and cropped to fit",
    `as ${channels > 1 ? "colours" : "grey"} from 0 to ${input.white}`,
    translucent && "rounded where it is translucent",
  ];
  return { values, sizes, remarks: remarks.filter(Boolean) };
}

/** Its `values`, the `sizes` that they need, and `remarks` on how it was read. */
export async function inputFromFile(file, input, axes) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (!bytes.length) throw new Error("it is empty");
  if (isNpy(bytes)) return inputFromNpy(bytes, input, axes);
  if (bytes[0] === 0x50 && bytes[1] === 0x4b) {
    throw new Error("it is an archive, such as .npz; save one array with numpy.save");
  }
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("it is neither a .npy file nor a picture that this browser can read");
  });
  try {
    return inputFromPicture(bitmap, input, axes);
  } finally {
    bitmap.close();
  }
}
