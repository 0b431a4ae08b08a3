// The grammar of the model's whole turn: free thinking, then the response and the calls that the request demands.
import { createHash } from 'node:crypto';
import { argumentsRule } from './call-arguments.js';
import { ANY_TEXT } from './characters.js';
import { GrammarRefusal, Unenforceable } from './demand.js';
import type { DemandedSchema, DemandedTool, OutputDemand, OutputPlan } from './demand.js';
import { JsonValues, whitespaceRule } from './json-values.js';
import { Rules, type Choices, type Item } from './rules.js';
import { SchemaDocument } from './schema-document.js';
import { attributeValue, closing, END_OF_MESSAGE, OPEN, opening, SEP } from './tags.js';
import { byteIn, literal } from './terminals.js';

const ANY_OBJECT = { type: 'object' };
/** The schemas may fill the grammar to its size limit, and the tags around them still have to fit. */
const TURN_HEADROOM = 1.25;

function blaming<Result>(param: string, build: () => Result): Result {
  try {
    return build();
  } catch (error) {
    throw error instanceof Unenforceable ? new GrammarRefusal(param, error.message, error.keyword) : error;
  }
}

class TurnGrammar {
  readonly rules = new Rules();
  readonly unenforced: OutputPlan['unenforced'][number][] = [];
  /** The rule of each schema that is enforced. */
  readonly enforced = new Map<DemandedSchema, number>();

  constructor(
    private readonly demand: OutputDemand,
    private readonly tools: readonly DemandedTool[],
  ) {}

  enforce(demanded: DemandedSchema): void {
    const { schema, strict, param } = demanded;
    const start = (): number => {
      const values = this.#valuesOf(schema ?? ANY_OBJECT, `schema ${this.enforced.size}`);
      return demanded === this.demand.format ? values.value([values.document.root]) : argumentsRule(values);
    };
    try {
      this.enforced.set(
        demanded,
        blaming(param, () => this.rules.complete(start)),
      );
    } catch (error) {
      if (strict || !(error instanceof GrammarRefusal)) throw error;
      this.unenforced.push({ param, keyword: error.keyword });
    }
  }

  turn(): number {
    const { rules, tools } = this;
    const { startsIn, toolChoice } = this.demand;
    const thinking = startsIn === 'think' ? [ANY_TEXT, ...closing('think'), ...opening('response')] : [];
    const [content, closed] = [this.#content(), closing('response')];
    const calls = tools.length > 0 ? [...closed, ...opening('tools'), this.#calls(), ...closing('tools')] : undefined;
    const body = rules.rule('body', (): Choices => {
      if (!calls) return [[...content, ...closed]];
      return toolChoice === 'required' ? [calls] : [[...content, ...closed], [...content, ...calls], calls];
    });
    return rules.rule('turn', () => [[...thinking, body, ...closing('message'), END_OF_MESSAGE]]);
  }

  #valuesOf(schema: unknown, name: string): JsonValues {
    return new JsonValues(this.rules, new SchemaDocument(schema), name);
  }

  #content(): Item[] {
    const value = this.demand.format && this.enforced.get(this.demand.format);
    return value === undefined ? [ANY_TEXT] : [whitespaceRule(this.rules), value, whitespaceRule(this.rules)];
  }

  #calls(): number {
    const { rules } = this;
    const isParallel = this.demand.parallelCalls ?? true;
    const digit = rules.rule('digit', () => [[byteIn([0x30, 0x39])]]);
    const index = isParallel ? [byteIn([0x31, 0x39]), rules.repeat(digit, 0, 2)] : [literal('1')];
    const restOfHeader = rules.rule('call index', () => [[literal('" index="'), ...index, literal('"'), SEP]]);
    const named = rules.rule('named call', () =>
      this.tools.map((tool) => [
        literal(blaming(tool.param, () => attributeValue(tool.name, 'name'))),
        restOfHeader,
        this.enforced.get(tool) ?? argumentsRule(this.#valuesOf(true, 'no schema')),
      ]),
    );
    const call = rules.rule('call', () => [[OPEN, literal('call tool="'), named, ...closing('call')]]);
    return rules.repeat(call, 1, isParallel ? Infinity : 1);
  }
}

/** `tools` are those that may be called. Only the `schemas` are enforced, the format's among them. */
export function turnGrammar(
  demand: OutputDemand,
  tools: readonly DemandedTool[],
  schemas: readonly DemandedSchema[],
): Required<OutputPlan> & { readonly hasFormat: boolean } {
  const turn = new TurnGrammar(demand, tools);
  // Strict schemas come first, so that loose ones cannot use up the grammar's size limit before them.
  for (const schema of schemas.toSorted((a, b) => Number(b.strict) - Number(a.strict))) turn.enforce(schema);
  const root = blaming('tools', () => turn.rules.complete(() => turn.turn(), TURN_HEADROOM));
  const hasFormat = demand.format !== undefined && turn.enforced.has(demand.format);
  const prefix = hasFormat && demand.startsIn === 'response' ? (demand.partialContent ?? '') : '';
  const written = turn.rules.write(root);
  const key = createHash('sha256')
    .update(JSON.stringify([written.ebnf, prefix]))
    .digest('base64url');
  return { grammar: { key, ...written, prefix }, unenforced: turn.unenforced, hasFormat };
}
