// Enforced output: `planOutput` turns what a request demands into a grammar, and a `Matcher` masks tokens by it.
export { GrammarRefusal } from './demand.js';
export type { DemandedSchema, DemandedTool, OutputDemand, OutputGrammar, OutputPlan } from './demand.js';
export { Grammars } from './grammars.js';
export type { Matcher } from './matcher.js';
export { planOutput } from './plan.js';
