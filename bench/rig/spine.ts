// A spine of any depth in a few gigabytes: tensors of one name and shape share a file. They never share device memory.
import { join } from 'node:path';
import pLimit from 'p-limit';
import { expertGeometry } from '../../model/expert-geometry.js';
import { isQuantized } from '../../model/int8-spine.js';
import { toHalf } from '../../model/quantize.js';
import { tensorBytes, type TensorSpec } from '../../model/safetensors.js';
import { isPackable } from '../../model/spine-packing.js';
import { EMBEDDING, spineTensors } from '../../model/spine-tensors.js';
import type { K3Config, Spine, TensorLocation } from '../../model/types.js';
import { writePackedMatrix } from '../../setup/spine/pack-matrix.js';
import { randomChunks, tensorChunks } from '../synth/weights.js';
import { writeChunks } from '../synth/checkpoint.js';

const RANDOM_BYTE_RMS = 74;

export class AliasedSpine {
  private readonly files = new Map<string, TensorLocation>();
  private readonly packed = new Map<string, ReturnType<typeof writePackedMatrix>>();
  private readonly oneAtATime = pLimit(1);

  constructor(
    private readonly folder: string,
    private readonly config: K3Config,
  ) {}

  async open(format: 'bf16' | 'int8'): Promise<Spine> {
    const spine = new Map<string, TensorLocation>();
    for (const [name, spec] of spineTensors(this.config)) {
      const alias = name === EMBEDDING ? 'lm_head.weight' : name.replace(/^model\.layers\.\d+\./, '');
      const exact = await this.tensor(alias, spec, () => tensorChunks(alias, spec, this.config, 0));
      spine.set(name, format === 'int8' && isQuantized(name, exact) ? await this.int8(alias, spec.shape) : exact);
    }
    return spine;
  }

  /** Tensors that share a file share its packed form too. */
  async pack(spine: Spine): Promise<Spine> {
    const { blockBytes } = expertGeometry(this.config);
    const entries = [...spine].map(async ([name, tensor]) => {
      if (!isPackable(name, tensor)) return [name, tensor] as const;
      const packing =
        this.packed.get(tensor.file) ??
        this.oneAtATime(() => writePackedMatrix(tensor, `${tensor.file}.packed`, blockBytes));
      this.packed.set(tensor.file, packing);
      return [name, { ...tensor, packed: await packing }] as const;
    });
    return new Map(await Promise.all(entries));
  }

  private async int8(name: string, shape: readonly number[]): Promise<TensorLocation> {
    const [rows, cols] = shape;
    const scales = new Uint16Array(rows).fill(toHalf(cols ** -0.5 / RANDOM_BYTE_RMS));
    return {
      ...(await this.tensor(name, { dtype: 'I8', shape }, () => randomChunks(name, 0, rows * cols))),
      scales: await this.tensor(`${name}.${cols}`, { dtype: 'F16', shape: [rows] }, () => [
        new Uint8Array(scales.buffer),
      ]),
    };
  }

  private async tensor(name: string, spec: TensorSpec, content: () => Iterable<Uint8Array>): Promise<TensorLocation> {
    const file = join(this.folder, [name, spec.dtype, ...spec.shape].join('-'));
    const location = this.files.get(file) ?? { ...spec, file, offset: 0, bytes: tensorBytes(spec) };
    if (!this.files.has(file)) await writeChunks(file, content());
    this.files.set(file, location);
    return location;
  }
}
