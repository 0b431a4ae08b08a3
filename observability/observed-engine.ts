// The part of the engine that monitors watch, and the names they give its drives and devices.
import type { EventEmitter } from 'node:events';
import type { EngineEvents, EngineStatus } from '../coordinator/status.js';
import type { EngineInfo } from '../coordinator/types.js';

export interface ObservedEngine {
  readonly info: Pick<EngineInfo, 'devices'>;
  readonly events: EventEmitter<EngineEvents>;
  status(): EngineStatus;
}

/** Leaves out a URL's password and query, which may be secrets. */
function publicName(path: string): string {
  if (!/^https?:/i.test(path) || !URL.canParse(path)) return path;
  const url = new URL(path);
  return url.origin + url.pathname;
}

const distinct = (names: readonly string[]): string[] =>
  names.map((name, index) => (names.indexOf(name) === index ? name : `${name} #${index + 1}`));

/** Gives each drive a distinct name, even where two share a path. */
export const driveNames = (engine: ObservedEngine): string[] =>
  distinct(engine.status().drives.map((drive) => publicName(drive.path)));

/** Gives each device a distinct name, even where two share a card. */
export const deviceNames = ({ info }: ObservedEngine): string[] => distinct(info.devices.map(({ name }) => name));
