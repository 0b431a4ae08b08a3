// The alphabet of our grammars: bytes, since a token may end inside a character, and the four chat markers.
// The engine has only bytes, and reports forced text as UTF-8. So the markers take the places of the bytes 1 to 4, which
// move to places that UTF-8 never uses. No ordinary token can then spell a marker.
import { Marker } from '../stop-ids.js';

export const MARKER_SYMBOLS = {
  [Marker.open]: 1,
  [Marker.close]: 2,
  [Marker.sep]: 3,
  [Marker.endOfMessage]: 4,
} as const;

const MOVED_TO = 0xf8;
/** Every byte from MOVED_TO on is equally ill-formed, so one symbol serves them all. */
const ILL_FORMED = 0xff;
/** The engine wants a stop token. Our grammars end with a marker instead, so it gets this, which no text holds. */
export const UNUSED_SYMBOL = 0xfe;

export function symbolOf(byte: number): number {
  if (byte >= MOVED_TO) return ILL_FORMED;
  return byte >= 1 && byte <= 4 ? MOVED_TO + byte : byte;
}

export const symbolsOf = (bytes: Uint8Array): Uint8Array => Uint8Array.from(bytes, symbolOf);
