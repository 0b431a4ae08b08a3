// Checks a drafter's folder and locates its tensors, without loading them.
import { join } from 'node:path';
import { z } from 'zod';
import { MAX_CONFIG_BYTES } from '../../../model/config.js';
import { UserError } from '../../../support/errors.js';
import { modelFolder } from '../../../model/layout.js';
import { checkTensor, readSafetensorsHeader } from '../../../model/safetensors.js';
import type { Tensors } from '../../../model/spine-tensors.js';
import { checkSchema, readJsonFile } from '../../../support/text-file.js';
import type { K3Config, Spine, TensorLocation } from '../../../model/types.js';
import { dsparkSchema, dsparkTensors, type DSparkConfig } from '../dspark/config.js';
import { qwenSchema, qwenTensors, type QwenConfig } from '../qwen/config.js';

interface Files {
  readonly folder: string;
  readonly tensors: Spine;
}

export interface DSparkCheckpoint extends Files {
  readonly kind: 'dspark';
  readonly config: DSparkConfig;
}

export interface QwenCheckpoint extends Files {
  readonly kind: 'qwen';
  readonly config: QwenConfig;
}

export type DrafterCheckpoint = DSparkCheckpoint | QwenCheckpoint;

const anyDrafter = z.looseObject({
  model_type: z.literal(['k3_dspark', 'qwen3'], 'a drafter must be k3_dspark or qwen3'),
  rope_parameters: z.looseObject({}).nullish(),
});

async function locateTensors(folder: string, expected: Tensors): Promise<Spine> {
  const file = join(folder, 'model.safetensors');
  const { tensors } = await readSafetensorsHeader(file);
  const entries = Object.entries(expected).map(([name, spec]): [string, TensorLocation] => {
    const stored = tensors.get(name);
    if (!stored) throw new UserError(`${file} lacks the tensor ${name}`);
    return [name, checkTensor(name, stored, spec)];
  });
  return new Map(entries);
}

export async function openDrafterCheckpoint(root: string, k3: K3Config): Promise<DrafterCheckpoint> {
  const folder = modelFolder(root);
  const path = join(folder, 'config.json');
  const json = readJsonFile(path, anyDrafter, MAX_CONFIG_BYTES);
  if (json.model_type === 'qwen3') {
    // Transformers 5 moved `rope_theta` into `rope_parameters`.
    const config = checkSchema(path, { ...json.rope_parameters, ...json }, qwenSchema);
    return { kind: 'qwen', folder, config, tensors: await locateTensors(folder, qwenTensors(config)) };
  }
  if (k3.indexer) throw new UserError(`${folder} holds a DSpark for Kimi K3, which cannot draft for Kimi K3.1`);
  const config = checkSchema(path, json, dsparkSchema(k3));
  return { kind: 'dspark', folder, config, tensors: await locateTensors(folder, dsparkTensors(config)) };
}
