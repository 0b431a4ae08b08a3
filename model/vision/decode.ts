// Decodes PNG, JPEG, WebP and GIF files with sharp. The size is read from the header and checked before any decoding.
import type { Sharp } from 'sharp';
import { messageOf, UserError } from '../../support/errors.js';
import type { Size } from './picture.js';
import type { DecodedImage } from './pixels.js';

export const MAX_IMAGE_BYTES = 64 << 20;
/** Pillow's limit, and so that of Moonshot's processor. */
export const MAX_IMAGE_PIXELS = 178_956_970;

/** sharp reads more formats, among them SVG, which can name other files. It is given only these. */
const SIGNATURES = /^(89504e470d0a1a0a|ffd8ff|474946383[79]61|52494646.{8}57454250)/;

/** Its size is as it is shown, after any EXIF rotation. */
export interface ImageFile extends Size {
  decode(): Promise<DecodedImage>;
}

async function open(bytes: Buffer): Promise<Sharp> {
  const { default: sharp } = await import('sharp').catch((error: unknown) => {
    throw new UserError(`cannot be decoded, since sharp does not load (${messageOf(error).split('\n')[0]})`);
  });
  sharp.cache(false);
  // Many cameras write JPEG files that draw a warning, so only errors and missing data refuse a file.
  return sharp(bytes, { ignoreIcc: true, failOn: 'error', limitInputPixels: false });
}

function refuseDamaged(error: unknown): never {
  throw new UserError(`is damaged or cut short (${messageOf(error).split('\n')[0].trim()})`);
}

/** A refusal is a UserError whose message goes on from the image's name: "is damaged…". */
export async function readImageHeader(bytes: Buffer): Promise<ImageFile> {
  if (bytes.length > MAX_IMAGE_BYTES) throw new UserError(`is larger than the limit of ${MAX_IMAGE_BYTES >> 20} MiB`);
  if (!SIGNATURES.test(bytes.toString('hex', 0, 12))) throw new UserError('is not a PNG, JPEG, WebP or GIF image');
  const file = await open(bytes);
  const { autoOrient, format, isPalette, bitsPerSample } = await file.metadata().catch(refuseDamaged);
  const { width, height } = autoOrient;
  if (width * height > MAX_IMAGE_PIXELS) {
    const limit = MAX_IMAGE_PIXELS.toLocaleString('en');
    throw new UserError(`has ${width} × ${height} pixels, which is more than the limit of ${limit}`);
  }
  const isIndexed = format === 'gif' || (format === 'png' && (isPalette || bitsPerSample === 1));
  return {
    width,
    height,
    async decode() {
      const data = await file.rotate().toColourspace('srgb').ensureAlpha().raw().toBuffer().catch(refuseDamaged);
      return { width, height, data, isIndexed };
    },
  };
}
