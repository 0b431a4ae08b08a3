// Times what enforced output adds: planning a request, compiling its grammar, and masking one row of logits.
import { Grammars, planOutput } from '../../model/grammar/index.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { textTable } from '../../support/text-table.js';
import { GRAMMAR_CASES, type GrammarCase } from './cases.js';

export interface GrammarTiming {
  readonly name: string;
  /** On a preparation thread, which also compiles the grammar once. */
  readonly planSeconds: number;
  /** On the thread that masks. */
  readonly compileSeconds: number;
  /** A mask's time includes applying it to the logits, and accepting the token. */
  readonly masks: number;
  readonly medianSeconds: number;
  readonly worstSeconds: number;
  /** The share of the turn's tokens that the grammar foretold, and that can therefore go in as drafts. */
  readonly forcedShare: number;
}

export interface GrammarBench {
  readonly root: string;
  readonly vocabulary: number;
  readonly cases: readonly GrammarTiming[];
}

const secondsSince = (start: number): number => (performance.now() - start) / 1000;

async function timeCase(
  { name, demand, turn }: GrammarCase,
  tokenizer: Tokenizer,
  grammars: Grammars,
  rounds: number,
): Promise<GrammarTiming> {
  const ids = turn.flatMap(([text, allowSpecial]) => tokenizer.encode(text, allowSpecial));
  let start = performance.now();
  const { grammar } = await planOutput(demand, tokenizer);
  const planSeconds = secondsSince(start);
  if (!grammar) throw new Error(`${name} is not enforced`);
  start = performance.now();
  const matcher = await grammars.matcher(grammar);
  const compileSeconds = secondsSince(start);

  const logits = new Float32Array(tokenizer.size);
  const times: number[] = [];
  let forced = 0;
  for (let round = 0; round < rounds; round++) {
    for (const id of ids) {
      if (matcher.forcedTokens(1).at(0) === id) forced++;
      logits.fill(0);
      start = performance.now();
      matcher.mask(logits);
      if (logits[id] !== 0 || !matcher.accept(id)) throw new Error(`${name} forbids token ${id} of its own turn`);
      times.push(secondsSince(start));
    }
    matcher.rollBack(ids.length);
  }
  matcher.close();
  times.sort((a, b) => a - b);
  const [masks, medianSeconds, worstSeconds] = [times.length, times[times.length >> 1], times[times.length - 1]];
  return { name, planSeconds, compileSeconds, masks, medianSeconds, worstSeconds, forcedShare: forced / masks };
}

/** The first case also pays for loading the grammar engine and sorting the vocabulary. */
export async function benchGrammar(root: string, rounds: number): Promise<GrammarBench> {
  const tokenizer = Tokenizer.open(root);
  const grammars = new Grammars(tokenizer);
  const cases = [];
  for (const grammarCase of GRAMMAR_CASES) cases.push(await timeCase(grammarCase, tokenizer, grammars, rounds));
  return { root, vocabulary: tokenizer.size, cases };
}

export function describeGrammarBench({ root, vocabulary, cases }: GrammarBench): string {
  const ms = (seconds: number, decimals = 0): string => `${(1000 * seconds).toFixed(decimals)} ms`;
  const rows = cases.map((timing) => [
    timing.name,
    ms(timing.planSeconds),
    ms(timing.compileSeconds),
    ms(timing.medianSeconds, 2),
    ms(timing.worstSeconds, 2),
    `${Math.round(100 * timing.forcedShare)}%`,
  ]);
  const table = textTable(['demand', 'plan', 'compile', 'median mask', 'worst mask', 'forced'], rows);
  return `${vocabulary} tokens, from ${root}\n${table}`;
}
