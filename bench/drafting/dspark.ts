// Times DSpark's proposals at the released shapes, on random weights, beside a K3 of the real width and vocabulary.
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { openModelSource } from '../../setup/open/model-source.js';
import type { DeviceChoice, EngineOptions } from '../../coordinator/types.js';
import { BLOCK_ROWS, dsparkSchema, dsparkTensors } from '../../gpu-worker/models/dspark/config.js';
import { encodeSafetensorsHeader } from '../../model/safetensors.js';
import type { K3Config } from '../../model/types.js';
import { withPipeline } from './pipeline.js';
import { spreadOf } from '../harness/spread.js';
import { bf16Chunks } from '../synth/weights.js';
import { writeChunks, writeSyntheticCheckpoint } from '../synth/checkpoint.js';

const [WARM_UP, ROUNDS] = [8, 32];

/** As released, except that K3 is five layers deep here and each of them is tapped. */
const DSPARK_CONFIG = {
  model_type: 'k3_dspark',
  hidden_size: 7168,
  intermediate_size: 14_336,
  num_hidden_layers: 5,
  num_attention_heads: 64,
  q_lora_rank: 1536,
  kv_lora_rank: 512,
  qk_nope_head_dim: 128,
  qk_rope_head_dim: 64,
  v_head_dim: 128,
  mla_use_nope: false,
  mla_use_output_gate: false,
  vocab_size: 163_840,
  rms_norm_eps: 1e-5,
  target_layer_ids: [0, 1, 2, 3, 4],
  target_num_hidden_layers: 5,
  mask_token_id: 163_837,
  markov_rank: 256,
  markov_head_type: 'vanilla',
  enable_confidence_head: true,
  confidence_head_with_markov: true,
  rope_parameters: {
    rope_type: 'yarn',
    factor: 32,
    original_max_position_embeddings: 32_768,
    rope_theta: 50_000,
    beta_fast: 32,
    beta_slow: 1,
    mscale: 1,
    mscale_all_dim: 1,
  },
};

async function writeDSpark(folder: string, k3: K3Config): Promise<void> {
  const tensors = Object.entries(dsparkTensors(dsparkSchema(k3).parse(DSPARK_CONFIG)));
  function* content(): Generator<Uint8Array> {
    yield encodeSafetensorsHeader(tensors);
    for (const [name, spec] of tensors) yield* bf16Chunks(name, spec, 0);
  }
  await mkdir(folder);
  await writeFile(join(folder, 'config.json'), JSON.stringify(DSPARK_CONFIG));
  await writeChunks(join(folder, 'model.safetensors'), content());
}

/** A proposal is timed on the coordinator, from its request until it has the seven drafts. */
async function timeProposals(options: EngineOptions, positions: number): Promise<string> {
  return withPipeline(
    await openModelSource(options, console.error),
    options,
    async ({ pipeline, device, generate }) => {
      const { drafting } = pipeline;
      if (!drafting) throw new Error('DSpark did not load');
      const milliseconds: number[] = [];
      const propose = drafting.propose.bind(drafting);
      drafting.propose = async (target, limit) => {
        const start = performance.now();
        const drafts = await propose(target, limit);
        if (drafts.length === BLOCK_ROWS) milliseconds.push(performance.now() - start);
        return drafts;
      };
      await generate({
        promptIds: Array.from({ length: positions }, (_, at) => at),
        maxNew: WARM_UP + ROUNDS + BLOCK_ROWS + 1,
      });
      const { median, min, max } = spreadOf(milliseconds.slice(WARM_UP));
      const [typical, least, most] = [median, min, max].map((value) => value.toFixed(2));
      return `${device}: ${BLOCK_ROWS} drafts after ${positions} positions in ${typical} ms (${least} to ${most}); synthetic weights`;
    },
  );
}

export interface DSparkBenchOptions {
  readonly device?: DeviceChoice;
  readonly positions: number;
  /** A folder with 10 GB free. */
  readonly scratch: string;
}

export async function benchDSpark({ device, positions, scratch }: DSparkBenchOptions): Promise<string> {
  const folder = await mkdtemp(join(scratch, 'deltafin-dspark-'));
  try {
    const [modelRoot, draftModel] = [join(folder, 'k3'), join(folder, 'dspark')];
    const overrides = { hidden_size: 7168, routed_expert_hidden_size: 64, moe_intermediate_size: 64 };
    const { config } = await writeSyntheticCheckpoint({
      out: modelRoot,
      layers: 5,
      experts: 16,
      narrow: true,
      overrides,
    });
    await writeDSpark(draftModel, config);
    return await timeProposals({ modelRoot, draftModel, device, draft: 'dspark', draftWidth: BLOCK_ROWS }, positions);
  } finally {
    await rm(folder, { recursive: true });
  }
}
