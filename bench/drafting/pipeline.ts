// An engine with its parts showing, for benchmarks and tests that time or replace the drafters.
import { assemble } from '../../coordinator/assembly.js';
import { EngineLoop } from '../../coordinator/engine-loop.js';
import { closeAll } from '../../coordinator/engine.js';
import { Gpu } from '../../coordinator/gpu.js';
import type { ModelSource } from '../../coordinator/model-source.js';
import type { Pipeline } from '../../coordinator/pipeline.js';
import { Sequence } from '../../coordinator/sequence.js';
import type { EngineOptions, GenerationRequest, GenerationStats } from '../../coordinator/types.js';

export interface OpenPipeline {
  readonly pipeline: Pipeline;
  readonly gpu: Gpu;
  readonly device: string;
  /** Runs on past stop tokens. */
  readonly generate: (request: GenerationRequest) => Promise<{ ids: number[]; stats: GenerationStats }>;
}

export async function withPipeline<Result>(
  source: ModelSource,
  options: EngineOptions,
  use: (open: OpenPipeline) => Promise<Result>,
): Promise<Result> {
  const parts: { close(): Promise<void> }[] = [];
  try {
    const assembly = await assemble({
      source,
      options,
      onWarning: options.onWarning ?? console.error,
      own: (part) => (parts.push(part), part),
    });
    const { pipeline, plan, device } = assembly;
    const loop = new EngineLoop(assembly, source.checkpoint);
    parts.push(loop);
    let sequences = 0;
    async function generate(request: GenerationRequest): ReturnType<OpenPipeline['generate']> {
      const limits = { context: plan.context, stopIds: [] };
      const sequence = new Sequence(sequences++, request, limits, (ready) => loop.submit(ready));
      const ids: number[] = [];
      for await (const { id } of sequence) ids.push(id);
      return { ids, stats: sequence.stats };
    }
    const [gpu] = parts.filter((part) => part instanceof Gpu);
    return await use({ pipeline, gpu, device: device.description, generate });
  } finally {
    await closeAll(parts.reverse());
  }
}
