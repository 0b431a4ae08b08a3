// The chat format's tags, as items of a grammar.
import { escapeAttribute } from '../chat/segments.js';
import { Marker } from '../stop-ids.js';
import { Unenforceable } from './demand.js';
import type { Item } from './rules.js';
import { MARKER_SYMBOLS } from './symbols.js';
import { literal, symbol } from './terminals.js';

/** The output parser takes a header of over 256 tokens for text, and at worst each byte is a token. */
export const MAX_ATTRIBUTE_BYTES = 220;

export const OPEN = symbol(MARKER_SYMBOLS[Marker.open]);
export const SEP = symbol(MARKER_SYMBOLS[Marker.sep]);
export const END_OF_MESSAGE = symbol(MARKER_SYMBOLS[Marker.endOfMessage]);
const CLOSE = symbol(MARKER_SYMBOLS[Marker.close]);

export const opening = (name: string): Item[] => [OPEN, literal(name), SEP];
export const closing = (name: string): Item[] => [CLOSE, literal(name), SEP];

/** A name as it is written between an attribute's quotes. `keyword` is blamed for one that cannot be. */
export function attributeValue(name: string, keyword: string): string {
  const escaped = escapeAttribute(name);
  if (name.isWellFormed() && Buffer.byteLength(escaped) <= MAX_ATTRIBUTE_BYTES) return escaped;
  throw new Unenforceable(keyword, `has a name that is ill-formed, or longer than ${MAX_ATTRIBUTE_BYTES} bytes`);
}
