// Decides what a request's demands come to: a grammar, no mask at all, or a refusal.
import type { Tokenizer } from '../tokenizer.js';
import { GrammarRefusal } from './demand.js';
import type { DemandedSchema, DemandedTool, OutputDemand, OutputGrammar, OutputPlan } from './demand.js';
import { Grammars, PrefixError } from './grammars.js';
import { TimeLimitError, withinTimeLimit } from './time-limit.js';

/** For building the rules, and again for compiling them. The size limits keep ordinary schemas far below it. */
const TIME_LIMIT_MS = 10_000;

const compilers = new WeakMap<Tokenizer, Grammars>();

function callableTools({ tools = [], toolChoice, allowedTools }: OutputDemand): DemandedTool[] {
  if (toolChoice === 'none') return [];
  const callable = tools.filter(({ name }) => allowedTools?.includes(name) ?? true);
  if (callable.length === 0 && toolChoice === 'required')
    throw new GrammarRefusal('tool_choice', 'there is no tool to call');
  // Of two tools with one name the later stands, so that a call has one schema.
  return [...new Map(callable.map((tool) => [tool.name, tool])).values()];
}

/** Compiles the grammar here, so that the thread which masks never gets one that fails or takes too long. */
async function tryOut(grammar: OutputGrammar, tokenizer: Tokenizer): Promise<void> {
  const grammars = compilers.get(tokenizer) ?? new Grammars(tokenizer, TIME_LIMIT_MS);
  compilers.set(tokenizer, grammars);
  (await grammars.matcher(grammar)).close();
}

async function planWith(
  demand: OutputDemand,
  tools: readonly DemandedTool[],
  schemas: readonly DemandedSchema[],
  tokenizer: Tokenizer,
): Promise<OutputPlan> {
  const names = new Set(tools.map(({ name }) => name));
  const masksCalls =
    demand.toolChoice === 'required' ||
    tools.some(({ strict }) => strict) ||
    (demand.tools ?? []).some(({ name }) => !names.has(name));
  if (!masksCalls && schemas.length === 0) return { unenforced: [] };
  const { turnGrammar } = await import('./turn.js');
  try {
    const { grammar, unenforced, hasFormat } = withinTimeLimit(TIME_LIMIT_MS, () =>
      turnGrammar(demand, tools, schemas),
    );
    if (!masksCalls && !hasFormat) return { unenforced };
    await tryOut(grammar, tokenizer);
    return { grammar, unenforced };
  } catch (error) {
    if (!(error instanceof TimeLimitError || error instanceof PrefixError)) throw error;
    const suspects = schemas.filter((schema) => error instanceof TimeLimitError || schema === demand.format);
    const loose = suspects.filter(({ strict }) => !strict);
    if (loose.length === 0) throw new GrammarRefusal(suspects.at(0)?.param ?? 'tools', error.message);
    const others = schemas.filter((schema) => !loose.includes(schema));
    const plan = await planWith(demand, tools, others, tokenizer);
    return { ...plan, unenforced: [...loose.map(({ param }) => ({ param })), ...plan.unenforced] };
  }
}

/** Rejects with a GrammarRefusal. When nothing is to be masked, it loads nothing. */
export async function planOutput(demand: OutputDemand, tokenizer: Tokenizer): Promise<OutputPlan> {
  const tools = callableTools(demand);
  const mustCall = demand.toolChoice === 'required';
  const format = demand.format && !mustCall ? [demand.format] : [];
  return planWith(demand, tools, [...format, ...tools.filter(({ strict }) => strict || mustCall)], tokenizer);
}
