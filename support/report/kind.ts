// Tells this project's HTML reports from other files, so that a report replaces only a report.
import type { OutputKind } from '../output-file.js';

export const REPORT: OutputKind = {
  name: 'a deltafin report',
  matches: (text) => /^<!doctype html>[^]{0,200}<title>deltafin /.test(text),
};
