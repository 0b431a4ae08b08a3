// The one conformance suite: every backend must pass it, against float64 and against itself to the bit.
import type { Backend } from '../backend/backend.js';
import { attentionCases } from './cases/attention.js';
import { expertCases } from './cases/experts.js';
import { kdaCases } from './cases/kda.js';
import { lineCases } from './cases/lines.js';
import { matmulCases } from './cases/matmul.js';
import { memoryCases } from './cases/memory.js';
import { packedBlockCases } from './cases/packed-blocks.js';
import { packedWeightCases } from './cases/packed-weights.js';
import { routeCases } from './cases/route.js';
import { sequenceCases } from './cases/sequences.js';
import { sparseAttentionCases } from './cases/sparse-attention.js';
import { CaseRun } from './case-run.js';
import { LEVELS, type Level } from './levels.js';

export { LEVELS, type Level };

export interface ConformanceCase {
  readonly name: string;
  readonly level: Level;
  /** Throws one line at the first mismatch. Returns all that it read back; the inputs are the same on every backend. */
  run(backend: Backend): Float32Array[];
}

export interface ConformanceResult {
  readonly name: string;
  readonly milliseconds: number;
  readonly failure?: string;
}

export interface ConformanceOptions {
  /** Runs only the cases whose names match. */
  readonly match?: RegExp;
  readonly onResult?: (result: ConformanceResult) => void;
}

export function conformanceCases(deepest: Level): ConformanceCase[] {
  return [
    memoryCases,
    lineCases,
    matmulCases,
    kdaCases,
    attentionCases,
    sparseAttentionCases,
    sequenceCases,
    routeCases,
    expertCases,
    packedWeightCases,
    packedBlockCases,
  ]
    .flat()
    .filter(([level]) => LEVELS.indexOf(level) <= LEVELS.indexOf(deepest))
    .map(([level, name, body]) => ({
      name,
      level,
      run(backend) {
        const run = new CaseRun(backend, name);
        try {
          body(run);
          return run.outputs;
        } finally {
          run.close();
        }
      },
    }));
}

export function runConformance(
  backend: Backend,
  level: Level,
  { match, onResult }: ConformanceOptions = {},
): ConformanceResult[] {
  return conformanceCases(level)
    .filter(({ name }) => match?.test(name) ?? true)
    .map((entry) => {
      const start = performance.now();
      const failure = failureOf(entry, backend);
      const result = { name: entry.name, milliseconds: performance.now() - start, failure };
      onResult?.(result);
      return result;
    });
}

function failureOf(entry: ConformanceCase, backend: Backend): string | undefined {
  try {
    entry.run(backend);
    return undefined;
  } catch (error) {
    return error instanceof Error ? error.message : String(error);
  }
}
