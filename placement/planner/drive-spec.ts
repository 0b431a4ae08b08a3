// Reads a drive as people type it: PATH_OR_URL[,rate=7.1GB/s][,capacity=1TB][,limit=200MB/s].
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { MAX_DRIVES } from '../../drive-workers/dispatch/dispatcher.js';
import { isUrl } from '../../drive-workers/holder.js';
import { UserError } from '../../support/errors.js';

export interface DriveSpec {
  /** An absolute path or an http(s) URL, with no trailing slash. */
  readonly location: string;
  readonly isUrl: boolean;
  /** Bytes a second. */
  readonly rate?: number;
  readonly capacity?: number;
  /** Bytes a second that reads are paced to. */
  readonly limit?: number;
}

const SETTINGS = ['rate', 'capacity', 'limit'] as const;
type Setting = (typeof SETTINGS)[number];

const MAX_SPEC_LENGTH = 8192;
const MIN_BARE_BYTES = 100_000;
const AMOUNT =
  /^(\d[\d,_]*\.?\d*|\.\d+)(e[+-]?\d+)? ?(?:([kmgtp])(i)?)?(b|bytes?|bits?)? ?(\/ ?s(?:ec(?:ond)?)?|ps)?$/i;
const EXAMPLES = { rate: '7.1GB/s', capacity: '2TB', limit: '200MB/s' };

/** `7,100` is seven thousand and `1,8` a decimal comma; anything else with a comma is NaN. */
function parseNumber(digits: string): number {
  const text = digits.replaceAll('_', '');
  if (/^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text)) return Number(text.replaceAll(',', ''));
  return Number(/^\d+,\d{1,2}$/.test(text) ? text.replace(',', '.') : text);
}

function parseAmount(setting: Setting, text: string): number {
  const refuse = (why: string): UserError =>
    new UserError(`${setting}=${text} ${why}; write it like ${setting}=${EXAMPLES[setting]}`);
  const match: readonly (string | undefined)[] | null = AMOUNT.exec(text.replace(/\s+/g, ' '));
  if (!match) throw refuse('is not an amount');
  const [, digits = '', exponent = '', prefix, binary, unit = '', perSecond = ''] = match;
  const amount = parseNumber(digits) * Number(`1${exponent}`);
  // A bare 7100 could be megabytes or bytes, but no drive is 100,000 of any larger unit.
  if (!prefix && !unit && !(amount >= MIN_BARE_BYTES)) throw refuse('has no unit');
  if (setting === 'capacity' && perSecond) throw refuse('is a rate');
  // Links are sold in Gb/s and Gbps; all-lower-case gb/s is a hurried GB/s.
  const isBits =
    /^bit/i.test(unit) || (unit === 'b' && (perSecond === 'ps' || (perSecond !== '' && /[KMGTP]/.test(prefix ?? ''))));
  const scale = (binary ? 1024 : 1000) ** (prefix ? 'kmgtp'.indexOf(prefix.toLowerCase()) + 1 : 0);
  const bytes = Math.round((amount * scale) / (isBits ? 8 : 1));
  if (Number.isNaN(bytes)) throw refuse('is not an amount');
  if (bytes < 1) throw refuse('must be more than zero');
  if (!Number.isSafeInteger(bytes)) throw refuse('is too large');
  return bytes;
}

/** An absolute path or a URL; a relative path is taken from `base`. */
export function parseLocation(typed: string, base = '.'): string {
  const text = typed.trim().replace(/^(["'])(.*)\1$/s, '$2');
  if (text === '') throw new UserError('a drive needs a path or URL before its settings');
  if (text.includes('\0')) throw new UserError('a drive’s path cannot hold a NUL character');
  if (isUrl(text)) {
    if (!URL.canParse(text)) throw new UserError(`${text} is not a valid URL`);
    const url = new URL(text);
    if (url.username || url.password) {
      throw new UserError(`the drive at ${url.host} must be readable without a name and password`);
    }
    if (url.search || url.hash) throw new UserError(`${url.origin}${url.pathname} must be a folder, with no ? or #`);
    return url.href.replace(/\/+$/, '');
  }
  if (/^[a-z][a-z\d+.-]+:\/\//i.test(text)) throw new UserError(`${text}: a drive is a path or an http(s) URL`);
  // The shell leaves ~ alone inside quotes and after --drive=.
  return /^~(\/|$)/.test(text) ? resolve(join(homedir(), text.slice(1))) : resolve(base, text);
}

export function parseDriveSpec(text: string): DriveSpec {
  if (text.length > MAX_SPEC_LENGTH) throw new UserError(`a drive is written in at most ${MAX_SPEC_LENGTH} characters`);
  // Only a comma that starts `name=` ends the path, so paths and numbers may hold commas.
  const [path, ...pairs] = text.replace(/,\s*$/, '').split(/,(?=\s*[a-z]+\s*=)/i);
  const stray = /(^|[\s;])(rate|capacity|limit)\s*=/i.exec(path);
  if (stray) throw new UserError(`${text.trim()}: a drive needs a path or URL, and a comma before ${stray[2]}=`);
  const location = parseLocation(path);
  const settings: Partial<Record<Setting, number>> = {};
  for (const pair of pairs) {
    const name = pair.slice(0, pair.indexOf('=')).trim().toLowerCase();
    const setting = SETTINGS.find((known) => known === name);
    if (!setting) throw new UserError(`drive ${location} has no setting "${name}"; use ${SETTINGS.join(', ')}`);
    if (setting in settings) throw new UserError(`drive ${location} gives ${setting} twice`);
    settings[setting] = parseAmount(setting, pair.slice(pair.indexOf('=') + 1).trim());
  }
  return { location, isUrl: isUrl(location), ...settings };
}

export function parseDriveSpecs(texts: readonly string[]): DriveSpec[] {
  if (texts.length > MAX_DRIVES) throw new UserError(`at most ${MAX_DRIVES} drives can be used`);
  const specs = texts.map(parseDriveSpec);
  const repeated = specs.find((spec, at) => specs.findIndex(({ location }) => location === spec.location) < at);
  if (repeated) throw new UserError(`drive ${repeated.location} is given twice`);
  return specs;
}
