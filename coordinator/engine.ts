// Starts an engine on a model source: what the commands, the server and the library generate with.
import { choiceName } from '../gpu-worker/backend/device.js';
import { assemble, type Assembly } from './assembly.js';
import { EngineLoop } from './engine-loop.js';
import { describePlan } from './memory/describe.js';
import { MINIATURE_NOTICE, type ModelSource } from './model-source.js';
import { embeddingProblem } from './recovery.js';
import { checkRequest } from './request.js';
import { Sequence } from './sequence.js';
import type { Engine, EngineInfo, EngineOptions } from './types.js';

export const warnerOf = ({ onWarning }: EngineOptions): ((message: string) => void) =>
  onWarning ?? ((message) => process.stderr.write(`deltafin: ${message}\n`));

/** Closes every part in turn, even if one throws, and then throws the first error. */
export async function closeAll(parts: readonly { close(): Promise<void> }[]): Promise<void> {
  const errors: unknown[] = [];
  for (const part of parts) {
    try {
      await part.close();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}

function describe(
  { checkpoint }: ModelSource,
  { opened, plan }: Assembly,
  { spine = 'bf16' }: EngineOptions,
): EngineInfo {
  const descriptions = opened.map(({ report }) => report.description);
  return {
    modelRoot: checkpoint.root,
    identity: checkpoint.identity,
    isMiniature: checkpoint.isMiniature,
    device: descriptions.join(' + '),
    devices: plan.devices.map(({ layers, budget }, index) => ({
      name: choiceName(opened[index].choice),
      description: descriptions[index],
      layers,
      memoryBytes: budget.total,
    })),
    spine,
    packedSpine: plan.packsSpine,
    vocabulary: checkpoint.config.vocabulary,
    layers: checkpoint.config.attention.length,
    context: plan.context,
    parallel: plan.parallel,
    memoryPlan: describePlan(plan, descriptions, spine),
  };
}

function engineOf(
  source: ModelSource,
  assembly: Assembly,
  options: EngineOptions,
  closeParts: () => Promise<void>,
): Engine {
  const info = describe(source, assembly, options);
  const { devices, memory, pipeline, plan, supply, counters, events } = assembly;
  const loop = new EngineLoop(assembly, source.checkpoint, options.throughput);
  const limits = { context: plan.context, stopIds: source.stopIds };
  let sequences = 0;
  let closing: Promise<void> | undefined;
  events.on('layer', () => {
    const progress = loop.prefillProgress();
    if (progress) events.emit('prefill', progress);
  });
  return {
    info,
    events,
    generate(request) {
      checkRequest(request, info.vocabulary, plan.context);
      return new Sequence(sequences++, request, limits, (sequence) => loop.submit(sequence));
    },
    status() {
      const total = plan.ringSlots + pipeline.experts.cache.ramSlots;
      const cached = pipeline.experts.cache.ramSlotsHeld();
      return {
        problem: loop.problem ?? supply.problem() ?? (loop.isFailing ? embeddingProblem(source.spine) : undefined),
        counters: { ...counters },
        drives: supply.drives(),
        devices: devices.usage.map((usage, index) => ({ ...usage, spine: memory.spineByDevice[index] })),
        activeSequences: loop.activeSequences,
        prefill: loop.prefillProgress(),
        slots: { total, cached, busy: Math.max(0, total - cached - supply.freeSlots()) },
        memory: plan.uses,
        spine: memory.spine,
        savedStates: pipeline.states.usage(),
      };
    },
    close: () => (closing ??= loop.close().finally(closeParts)),
  };
}

export async function startEngine(source: ModelSource, options: EngineOptions): Promise<Engine> {
  const onWarning = warnerOf(options);
  const parts: { close(): Promise<void> }[] = [];
  const closeParts = (): Promise<void> => closeAll(parts.reverse());
  // Warnings are held back, so that a failure to start is the only line that the user sees.
  let held: string[] | undefined = source.checkpoint.isMiniature ? [MINIATURE_NOTICE] : [];
  try {
    const assembly = await assemble({
      source,
      options,
      onWarning: (message) => (held ? void held.push(message) : onWarning(message)),
      own: (part) => (parts.push(part), part),
    });
    held.forEach((message) => onWarning(message));
    held = undefined;
    return engineOf(source, assembly, options, closeParts);
  } catch (error) {
    await closeParts().catch(() => undefined); // The reason for the failure to start matters more.
    throw error;
  }
}
