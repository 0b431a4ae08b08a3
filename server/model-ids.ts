// Lists and checks the model ids that the server answers to.
import { ApiError } from './api-error.js';

const KIMI_K3 = 'deltafin-kimi-k3';

/** The miniature also answers to the real model's id, so that a client can be set up before the download. */
export const modelIdsOf = (isMiniature: boolean): string[] => (isMiniature ? ['deltafin-k3-mini', KIMI_K3] : [KIMI_K3]);

export function checkModelId(id: string | undefined, modelIds: readonly string[]): void {
  if (id === undefined || id === '' || modelIds.includes(id)) return;
  const message = `The model ${JSON.stringify(id)} is not served here; ask for ${modelIds[0]}.`;
  throw new ApiError({ status: 404, message, param: 'model', code: 'model_not_found' });
}
