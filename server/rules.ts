// Works out the rules by which requests are prepared, from the model and from the command's flags.
import type { EngineInfo } from '../coordinator/types.js';
import { familyAt } from '../model/family.js';
import { modelIdsOf } from './model-ids.js';
import type { RequestDefaults, RequestRules } from './preparation/prepared-request.js';

export type ServedModel = Pick<EngineInfo, 'modelRoot' | 'vocabulary' | 'context' | 'isMiniature'>;

export interface RuleSettings extends RequestDefaults {
  readonly modelName?: readonly string[];
  readonly maxTokens: number;
  readonly imageMaxTokens?: number;
  readonly restoreReasoning?: boolean;
}

export function rulesOf(
  { modelRoot, vocabulary, context, isMiniature }: ServedModel,
  settings: RuleSettings,
): RequestRules {
  const { maxTokens, temperature, topP, reasoningEffort, thinkingBudget, restoreReasoning = false } = settings;
  const { imageMaxTokens } = settings;
  const modelIds = modelIdsOf(isMiniature, settings.modelName, familyAt(modelRoot));
  const defaults = { temperature, topP, reasoningEffort, thinkingBudget };
  return { modelRoot, modelIds, vocabulary, context, maxTokens, imageMaxTokens, defaults, restoreReasoning };
}

/** Names the weights in use. An answer that other weights began is never continued. */
export const weightsOf = ({ identity, spine }: EngineInfo): string => `${identity} ${spine}`;
