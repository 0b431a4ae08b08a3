// Sorts one shard's tensors into the spine's and the experts', and checks each against the config.
import { UserError } from '../support/errors.js';
import { checkTensor, type SafetensorsHeader, type StoredTensor } from './safetensors.js';
import { expertTensors, INDEXER, spineTensors, TEXT_PREFIX } from './spine-tensors.js';
import type { K3Config, TensorLocation } from './types.js';

export interface ShardExpert {
  readonly layer: number;
  readonly expert: number;
  /** From the start of the file. */
  readonly offset: number;
}

export interface ShardContents {
  /** Named as in a `Spine`. */
  readonly spine: ReadonlyMap<string, TensorLocation>;
  /** In file order. */
  readonly experts: readonly ShardExpert[];
}

const FIRST_PART = /^(language_model\.model\.layers\.(\d+)\.block_sparse_moe\.experts\.(\d+)\.)w1\.weight_packed$/;

/** K3's config would otherwise run K3.1's weights, with dense attention. */
export const mixedModels = (file: string): UserError =>
  new UserError(`${file} is Kimi K3.1's, but config.json is Kimi K3's; keep each model in a folder of its own`);

/** Tensors that the config does not call for, such as the vision tower's, are passed over. */
export function shardClassifier(config: K3Config): (header: SafetensorsHeader) => ShardContents {
  const expected = spineTensors(config);
  const parts = [...expertTensors(config)];

  function checkExpert({ tensors }: SafetensorsHeader, prefix: string, first: StoredTensor): void {
    let next = first.offset;
    for (const [part, spec] of parts) {
      const stored = tensors.get(prefix + part);
      if (stored) checkTensor(prefix + part, stored, spec);
      if (stored?.offset !== next) {
        throw new UserError(
          `${first.file}: the six tensors of ${prefix.slice(0, -1)} are not contiguous; ` +
            'use the shards as released, not a re-sharded copy',
        );
      }
      next += stored.bytes;
    }
  }

  return (header) => {
    const spine = new Map<string, TensorLocation>();
    const experts: ShardExpert[] = [];
    for (const [fullName, stored] of header.tensors) {
      const match = FIRST_PART.exec(fullName);
      if (match) {
        const [layer, expert] = [Number(match[2]), Number(match[3])];
        if (layer < config.denseLayers || layer >= config.attention.length || expert >= config.moe.experts) continue;
        checkExpert(header, match[1], stored);
        experts.push({ layer, expert, offset: stored.offset });
      } else if (fullName.startsWith(TEXT_PREFIX) && !fullName.includes('.experts.')) {
        const name = fullName.slice(TEXT_PREFIX.length);
        const spec = expected.get(name);
        if (spec) spine.set(name, checkTensor(fullName, stored, spec));
        else if (!config.indexer && name.includes(INDEXER)) throw mixedModels(stored.file);
      }
    }
    return { spine, experts: experts.sort((a, b) => a.offset - b.offset) };
  };
}
