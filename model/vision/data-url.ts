// Carries an image's bytes in a chat request, as a data URL. No other kind of address is ever opened or fetched.
import { open } from 'node:fs/promises';
import { UserError } from '../../support/errors.js';
import { unreadable } from '../../support/files.js';
import { readStream } from '../../support/text-file.js';
import { MAX_IMAGE_BYTES, readImageHeader } from './decode.js';

const START = /^\s*data:[^,]{0,200};base64,/i;

/** The bytes decide the format, so the media type is ignored. */
export function bytesOfDataUrl(url: string): Buffer {
  const start = START.exec(url)?.[0];
  if (start === undefined) {
    throw new UserError('must be a data URL (data:image/png;base64,…); deltafin opens no path and fetches no address');
  }
  return Buffer.from(url.slice(start.length), 'base64');
}

/** An image part, in the shape of OpenAI's chat API, for a file that the user of a command named. */
export async function imagePartOfFile(path: string): Promise<object> {
  const bytes = await open(path)
    .then((file) => readStream(file.createReadStream(), path, MAX_IMAGE_BYTES))
    .catch((error: unknown) => {
      throw unreadable(path, error);
    });
  // Decoding it now lets a refusal name the file.
  await readImageHeader(bytes)
    .then((image) => image.decode())
    .catch((error: unknown) => {
      throw error instanceof UserError ? new UserError(`${path} ${error.message}`) : error;
    });
  return { type: 'image_url', image_url: { url: `data:;base64,${bytes.toString('base64')}` } };
}
