// Lists and checks the model ids that the server answers to.
import type { Family } from '../model/family.js';
import { ApiError } from './api-error.js';

const IDS: Record<Family, readonly string[]> = {
  k3: ['deltafin-kimi-k3', 'kimi-k3', 'moonshotai/Kimi-K3'],
  'k3.1': ['deltafin-kimi-k3.1-pro', 'kimi-k3.1-pro', 'kimi-k3.1', 'moonshotai/Kimi-K3.1-Pro'],
};

/**
 * The first is the id that the server gives as its own. The miniature also answers to the real model's ids, so that a
 * client can be set up before the download.
 */
export function modelIdsOf(isMiniature: boolean, modelNames: readonly string[] = [], family: Family = 'k3'): string[] {
  return [...modelNames, ...(isMiniature ? ['deltafin-k3-mini'] : []), ...IDS[family]];
}

export function checkModelId(id: string | undefined, modelIds: readonly string[]): void {
  if (!id || modelIds.some((known) => known.toLowerCase() === id.toLowerCase())) return;
  const message = `The model ${JSON.stringify(id)} is not served here; ask for ${modelIds[0]}, or add the name with --model-name.`;
  throw new ApiError({ status: 404, message, param: 'model', code: 'model_not_found' });
}
