// Takes paths out of a report, since they name people and their projects. Error messages are where they turn up.
import { homedir, tmpdir } from 'node:os';
import { resolve } from 'node:path';
import { deltafinHome } from '../../support/home.js';
import { packageRoot } from '../../support/package-root.js';

/** Any other absolute path: in quotes up to the closing quote, and otherwise up to a space or bracket. */
const OTHER_PATH = /(?<=["'])\/[^"'\n]+(?=["'])|(?:file:\/\/|(?<![\w>.)\]/]))\/[^\s"'()]+/g;

/** A folder and what follows it, but not a longer name that starts like it. */
const patternOf = (folder: string): RegExp =>
  new RegExp(`(?:file://|(?<![\\w>]))${folder.replace(/[^\w/]/g, '\\$&')}(?![\\w-])(/[^\\s"'()]*)?`, 'g');

/** A copy of `report` in which `drives` and the user's folders have become labels, and other paths `<path>`. */
export function withoutPaths<Report>(report: Report, drives: readonly string[]): Report {
  const folders = [
    ...drives.map((drive, at) => [resolve(drive), `<drive ${at + 1}>`]),
    [packageRoot, '<deltafin>'],
    [deltafinHome(), '<deltafin home>'],
    [homedir(), '<home>'],
    [tmpdir(), '<temporary>'],
  ];
  const longestFirst = folders.filter(([folder]) => folder.length > 1).sort(([a], [b]) => b.length - a.length);
  const clean = (text: string): string =>
    longestFirst
      .reduce(
        // The names of the package's own files are kept, since they help to find a fault.
        (rest, [folder, label]) => rest.replace(patternOf(folder), folder === packageRoot ? `${label}$1` : label),
        text,
      )
      .replace(OTHER_PATH, '<path>');
  return JSON.parse(JSON.stringify(report), (_, value: unknown) =>
    typeof value === 'string' ? clean(value) : value,
  ) as Report;
}
