// Which of the spine's tensors are packed, and their sizes in memory: measured, or estimated with no files.
import { roundUp } from '../support/units.js';
import { PACKED_WEIGHTS_RATIO } from './packing/weights.js';
import { tensorBytes, type TensorSpec } from './safetensors.js';
import { isMultiplied, isQuantized, spineTensors } from './spine-tensors.js';
import type { K3Config, Spine, TensorLocation } from './types.js';

export const isPackable = isMultiplied;

export const isPacked = (spine: Spine): boolean => [...spine.values()].some(({ packed }) => packed);

/** The bytes that a tensor takes in memory, and where they lie in their file. */
export const heldForm = (tensor: TensorLocation): { readonly offset: number; readonly bytes: number } =>
  tensor.packed ?? tensor;

/** Packing takes too long to do in every pass, so a matrix with no packed copy on disk is streamed as released. */
export const asStreamed = <Tensor extends TensorLocation>(tensor: Tensor): Tensor =>
  tensor.packed?.file === undefined ? { ...tensor, packed: undefined } : tensor;

const nowhere = (spec: TensorSpec): TensorLocation => ({ ...spec, file: '', offset: 0, bytes: tensorBytes(spec) });

/** A spine that has sizes and no files, for planning. */
export function nominalSpine(config: K3Config, format: 'bf16' | 'int8' = 'bf16'): Spine {
  const int8 = ({ shape }: TensorSpec): TensorLocation => ({
    ...nowhere({ dtype: 'I8', shape }),
    scales: nowhere({ dtype: 'F16', shape: [shape[0]] }),
  });
  return new Map(
    [...spineTensors(config)].map(([name, spec]) => [
      name,
      format === 'int8' && isQuantized(name, spec) ? int8(spec) : nowhere(spec),
    ]),
  );
}

/** The spine with the sizes that packing is expected to give, for planning before it has been packed. */
export function withEstimatedPacking(spine: Spine): Spine {
  const estimate = (tensor: TensorLocation): TensorLocation => {
    const bytes = roundUp(PACKED_WEIGHTS_RATIO * tensor.bytes, 16);
    return { ...tensor, packed: { file: '', offset: 0, bytes, checksums: new Uint32Array(), blockBytes: bytes } };
  };
  return new Map([...spine].map(([name, tensor]) => [name, isPackable(name, tensor) ? estimate(tensor) : tensor]));
}
