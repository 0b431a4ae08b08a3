// Reads the server's config file, which is YAML or JSON with one setting for each flag.
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { isMap, isScalar, isSeq, LineCounter, parseDocument, type ParsedNode } from 'yaml';
import { UserError } from '../support/errors.js';
import { readTextFile } from '../support/text-file.js';

const VERSION = 1;
const MAX_BYTES = 65_536;
const PATH_SETTINGS = ['modelroot', 'placement', 'drive', 'draftmodel', 'routertrace', 'statedir'];

export interface ConfigSetting {
  /** The setting's name, normalised by `settingKey`. */
  readonly key: string;
  /** The file, the line and the name as written, to start a message with. */
  readonly place: string;
  /** The values as they would be typed after the flag: several for a list, and none for a null. */
  readonly values: readonly string[];
}

/** `max-tokens`, `max_tokens`, `maxTokens` and `--max-tokens` are one setting. */
export const settingKey = (name: string): string =>
  name
    .toLowerCase()
    .replace(/[-_\s]/g, '')
    .replace(/^(drive|modelname|allowhost|alloworigin)s$/, '$1');

/** Takes a scalar's own spelling, so that a key such as 0123 does not become a number. */
function valuesOf(node: ParsedNode | null, place: string): string[] {
  return (isSeq(node) ? node.items : [node]).flatMap((item) => {
    if (item !== null && !isScalar(item)) throw new UserError(`${place}: give a value, or a list of values`);
    return item === null || item.value === null ? [] : item.source.trim();
  });
}

/** Relative paths start at the file's folder, so the file means the same wherever the server is started. */
function anchored(value: string, configPath: string): string {
  if (/^https?:\/\//i.test(value)) return value;
  return resolve(dirname(configPath), value.replace(/^~(?=\/|$)/, homedir));
}

function readSource(path: string): string {
  const text = readTextFile(path, MAX_BYTES);
  // An empty file is more likely a failed save than a wish for the defaults, which have no API key.
  if (text.trim() === '') throw new UserError(`${path} is empty`);
  // Text pasted from a web page has no-break spaces, and JSON is often given // comments.
  return text.replace(/(?<=^|[:\s-])\u00a0/gm, ' ').replace(/^ *\/\//gm, '#');
}

function parseSettings(path: string): ConfigSetting[] {
  const lineCounter = new LineCounter();
  const document = parseDocument(readSource(path), {
    lineCounter,
    prettyErrors: false,
    uniqueKeys: false,
  });
  const lineAt = (offset: number): string => `${path}, line ${lineCounter.linePos(offset).line}`;
  const error = document.errors.at(0);
  if (error) throw new UserError(`${lineAt(error.pos[0])}: not valid YAML or JSON: ${error.message}`);
  const { contents } = document;
  if (contents === null || (isScalar(contents) && contents.value === null)) return [];
  if (!isMap(contents)) throw new UserError(`${path} must hold settings, one a line, such as "port: 8000"`);

  return contents.items.map((pair) => {
    const name = isScalar(pair.key) ? pair.key.source : '';
    const place = `${lineAt(pair.key.range[0])}: ${name.slice(0, 60)}`;
    const key = settingKey(name);
    const values = valuesOf(pair.value, place);
    return { key, place, values: PATH_SETTINGS.includes(key) ? values.map((value) => anchored(value, path)) : values };
  });
}

export function readConfigFile(path: string): ConfigSetting[] {
  const settings = parseSettings(path);
  const version = settings.find(({ key }) => key === 'version');
  if (version?.values.some((value) => Number(value) !== VERSION)) {
    throw new UserError(
      `${version.place}: this deltafin reads version ${VERSION}; for a later one, run "deltafin upgrade"`,
    );
  }
  const seen = new Set<string>();
  for (const { key, place } of settings) {
    if (seen.has(key)) throw new UserError(`${place}: set twice`);
    seen.add(key);
  }
  return settings.filter((setting) => setting !== version);
}
