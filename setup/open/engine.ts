// Opens an engine on the installed model, first building the addons if the install left them unbuilt.
import { checkOptions } from '../../coordinator/engine-options.js';
import { startEngine, warnerOf } from '../../coordinator/engine.js';
import type { Engine, EngineOptions } from '../../coordinator/types.js';
import { ensureAddonsBuilt } from '../first-build.js';
import { openModelSource } from './model-source.js';

export async function openEngine(options: EngineOptions = {}): Promise<Engine> {
  checkOptions(options);
  await ensureAddonsBuilt();
  return startEngine(await openModelSource(options, warnerOf(options)), options);
}
