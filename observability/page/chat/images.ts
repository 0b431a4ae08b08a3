// Reads the images that the user attaches, and shows them small.
import { make } from '../dom.js';

const TYPES = ['image/png', 'image/jpeg', 'image/webp', 'image/gif'];
const MAX_MIB = 64;

export const thumbnail = (src: string, index: number): HTMLElement =>
  Object.assign(make('img', 'thumbnail'), { alt: `Attachment ${index + 1}`, src });

/** Gives a data URL, or throws an error whose message is for the user. */
export async function readImage(file: File): Promise<string> {
  if (!TYPES.includes(file.type)) throw new Error(`${file.name} is not a PNG, JPEG, WebP or GIF image.`);
  if (file.size > MAX_MIB * 2 ** 20) throw new Error(`${file.name} is larger than ${MAX_MIB} MiB.`);
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  const src = typeof reader.result === 'string' ? reader.result : '';
  await Object.assign(new Image(), { src })
    .decode()
    .catch(() => Promise.reject(new Error(`${file.name} could not be read as an image.`)));
  return src;
}
