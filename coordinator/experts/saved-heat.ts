// Keeps the long-term heat across runs. It only steers the cache, so no failure here stops anything.
import { messageOf } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { loadHeatProfile, saveHeatProfile } from '../../placement/planner/heat-profile.js';
import { Heat } from './heat.js';

const SAVE_EVERY_MS = 10 * 60_000;

export interface KeptHeat {
  readonly heat: Heat;
  close(): Promise<void>;
}

export function keepHeat(
  path: string | undefined,
  geometry: ExpertGeometry,
  onWarning: (message: string) => void,
): KeptHeat {
  if (path === undefined) return { heat: new Heat(geometry, undefined), close: () => Promise.resolve() };
  let habits: Float32Array | undefined;
  try {
    habits = loadHeatProfile(path, geometry);
  } catch (error) {
    onWarning(`starting a new heat profile: ${messageOf(error)}`);
  }
  const heat = new Heat(geometry, habits);
  let saved = 0;
  const save = async (): Promise<void> => {
    if (heat.observations === saved) return;
    saved = heat.observations;
    await saveHeatProfile(path, geometry, heat.habits).catch((error: unknown) => {
      onWarning(`cannot save the heat profile: ${messageOf(error)}`);
    });
  };
  const timer = setInterval(() => void save(), SAVE_EVERY_MS).unref();
  return {
    heat,
    close() {
      clearInterval(timer);
      return save();
    },
  };
}
