// The part of the engine that monitors watch, and the names they give its drives.
import type { EventEmitter } from 'node:events';
import type { EngineEvents, EngineStatus } from '../coordinator/status.js';

export interface ObservedEngine {
  readonly events: EventEmitter<EngineEvents>;
  status(): EngineStatus;
}

/** Leaves out a URL's password and query, which may be secrets. */
function publicName(path: string): string {
  if (!/^https?:/i.test(path) || !URL.canParse(path)) return path;
  const url = new URL(path);
  return url.origin + url.pathname;
}

/** Gives each drive a distinct name, even where two share a path. */
export function driveNames(engine: ObservedEngine): string[] {
  const names = engine.status().drives.map((drive) => publicName(drive.path));
  return names.map((name, index) => (names.indexOf(name) === index ? name : `${name} #${index + 1}`));
}
