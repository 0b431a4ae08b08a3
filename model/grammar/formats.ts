// The string formats of JSON Schema, as patterns. Each takes the usual spellings, which every validator accepts.
import { Unenforceable } from './demand.js';

const DAY = String.raw`(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`;
const LEAP_YEAR = String.raw`\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00`;
const DATE = String.raw`(?!0000)(\d{4}-(${DAY})|(${LEAP_YEAR})-02-29)`;
const CLOCK = String.raw`([01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(\.\d{1,9})?(Z|[+-]${CLOCK})`;
const DURATION_TIME = String.raw`T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)`;
const DURATION_DATE = String.raw`\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D`;
const LABEL = String.raw`[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?`;
const SHORT_LABEL = String.raw`[A-Za-z\d]([A-Za-z\d-]{0,38}[A-Za-z\d])?`;
const MAILBOX_WORD = String.raw`[\w!#$%&'*+/=?^{|}~-]+`;
const OCTET = String.raw`(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const HEX = '[0-9a-fA-F]';
const URI_TEXT = String.raw`([\w.~!$&'()*+,;=:@/?-]|%${HEX}{2})*`;
const URI_END = `${URI_TEXT}(#${URI_TEXT})?`;
const URI = String.raw`[a-z][a-z\d+.-]*:(//([\w.~-]+(:\d{1,5})?([/?]${URI_END})?|/${URI_END})|\w${URI_END})`;

/** Up to `most` groups of an IPv6 address. */
const groups = (most: number): string => (most === 0 ? '' : `(${HEX}{1,4}(:${HEX}{1,4}){0,${most - 1}})?`);
const SHORTENED_IPV6 = Array.from({ length: 8 }, (_, before) => `${groups(before)}::${groups(7 - before)}`);

const PATTERNS = new Map([
  ['date', DATE],
  ['time', TIME],
  ['date-time', `${DATE}T${TIME}`],
  ['duration', String.raw`P((${DURATION_DATE})(${DURATION_TIME})?|${DURATION_TIME}|\d+W)`],
  ['email', String.raw`${MAILBOX_WORD}(\.${MAILBOX_WORD})*@(${LABEL}\.)+${LABEL}`],
  // Six labels of 40 characters stay within the 253 that a host name may have.
  ['hostname', String.raw`${SHORT_LABEL}(\.${SHORT_LABEL}){0,5}`],
  ['ipv4', String.raw`${OCTET}(\.${OCTET}){3}`],
  ['ipv6', [`${HEX}{1,4}(:${HEX}{1,4}){7}`, ...SHORTENED_IPV6].join('|')],
  ['uuid', `${HEX}{8}(-${HEX}{4}){3}-${HEX}{12}`],
  ['uri', URI],
  ['uri-reference', String.raw`${URI}|/?([\w.~-]+([/?]${URI_END})?)?`],
  ['json-pointer', '(/([^~/]|~[01])*)*'],
]);

const UNSUPPORTED = [
  'regex',
  'uri-template',
  'relative-json-pointer',
  'iri',
  'iri-reference',
  'idn-email',
  'idn-hostname',
];

/** Undefined for a format that JSON Schema does not define, which is only an annotation. */
export function formatPattern(format: string): string | undefined {
  if (UNSUPPORTED.includes(format)) throw new Unenforceable('format', `is not supported with the value ${format}`);
  const pattern = PATTERNS.get(format);
  return pattern && `^(${pattern})$`;
}
