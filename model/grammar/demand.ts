// What a request demands of the model's turn, and the grammar that holds the turn to it. All of it is plain data.
import { UserError } from '../../support/errors.js';

export interface DemandedSchema {
  /** A JSON Schema, as JSON.parse gives it. Absent or null means any JSON object. */
  readonly schema?: unknown;
  /** A strict schema that cannot be enforced is refused. A loose one is then left to the prompt. */
  readonly strict: boolean;
  /** The request field that holds the schema, for refusals. */
  readonly param: string;
}

export interface DemandedTool extends DemandedSchema {
  readonly name: string;
}

export interface OutputDemand {
  /** The schema of the response's text. */
  readonly format?: DemandedSchema;
  /** Every tool that the prompt declares. */
  readonly tools?: readonly DemandedTool[];
  /** A named function is `required`, with that one name in `allowedTools`. Default: `auto`. */
  readonly toolChoice?: 'auto' | 'none' | 'required';
  readonly allowedTools?: readonly string[];
  /** Default: true. */
  readonly parallelCalls?: boolean;
  /** The element that the prompt leaves open. */
  readonly startsIn: 'think' | 'response';
  /** The content of a partial last message, which the new text continues. */
  readonly partialContent?: string;
}

/** A deterministic automaton over code points. Each state lists its transitions, in order of code point. */
export type TransitionTable = readonly (readonly (readonly [min: number, max: number, to: number])[])[];

export interface OutputGrammar {
  /** A hash that is equal for equal grammars. */
  readonly key: string;
  readonly ebnf: string;
  /** The fixed texts and the patterns of `ebnf`: all that can tell two words of one length apart. */
  readonly literals: readonly string[];
  readonly automata: readonly TransitionTable[];
  /** Text of the prompt that the grammar has to match before the first generated token. */
  readonly prefix: string;
}

export interface OutputPlan {
  /** Absent when nothing is masked. */
  readonly grammar?: OutputGrammar;
  /** The loose schemas that are left to the prompt, each with the keyword that could not be enforced. */
  readonly unenforced: readonly { readonly param: string; readonly keyword?: string }[];
}

/** A demand that cannot be enforced. `param` is the request field at fault. */
export class GrammarRefusal extends UserError {
  constructor(
    readonly param: string,
    reason: string,
    readonly keyword?: string,
  ) {
    super(`${param} cannot be enforced: ${reason}`);
  }
}

/** Why a schema cannot be enforced. It is thrown where the request field is not known. */
export class Unenforceable extends Error {
  constructor(
    readonly keyword: string | undefined,
    problem: string,
  ) {
    super(keyword === undefined ? problem : `"${keyword}" ${problem}`);
  }
}
