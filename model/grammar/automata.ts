// Finite automata over code points, for patterns and ranges of numbers, and the limit on their size.
import { CharSet, DFA, TooManyNodesError } from 'refa';
import { Unenforceable, type TransitionTable } from './demand.js';

export const MAX_CODE_POINT = 0x10ffff;
export const MAX_STATES = 4000;

export const limitedStates = (): DFA.LimitedNodeFactory => new DFA.LimitedNodeFactory(MAX_STATES);

export const charSetOf = (characters: string): CharSet =>
  CharSet.empty(MAX_CODE_POINT).union(codePointsOf(characters).map((code) => ({ min: code, max: code })));

export const codePointsOf = (text: string): number[] => Array.from(text, (character) => character.codePointAt(0) ?? 0);

export function minimal(dfa: DFA): DFA {
  dfa.minimize();
  return dfa;
}

export const intersection = (left: DFA, right: DFA): DFA => minimal(DFA.fromIntersection(left, right, limitedStates()));

export function complement(dfa: DFA): DFA {
  const copy = dfa.copy(limitedStates());
  copy.complement(limitedStates());
  return copy;
}

/** Blames `keyword` for an automaton that grows too large. */
export function withinStateLimit<Result>(keyword: string, build: () => Result): Result {
  try {
    return build();
  } catch (error) {
    if (!(error instanceof TooManyNodesError)) throw error;
    throw new Unenforceable(keyword, `needs more than the limit of ${MAX_STATES} states`);
  }
}

export interface StateMachine<State> {
  readonly start: State;
  readonly transitions: (state: State) => Iterable<readonly [State, CharSet]>;
  readonly isFinal: (state: State) => boolean;
  /** Equal for equal states. */
  readonly keyOf: (state: State) => unknown;
}

/** The automaton of all the states that a machine can reach. */
export function explore<State>({ start, transitions, isFinal, keyOf }: StateMachine<State>): DFA {
  const builder = new DFA.Builder(limitedStates());
  const found = new Map([[keyOf(start), { state: start, node: builder.initial }]]);
  for (const { state, node } of found.values()) {
    if (isFinal(state)) builder.makeFinal(node);
    for (const [next, characters] of transitions(state)) {
      const target = found.get(keyOf(next)) ?? { state: next, node: builder.createNode() };
      found.set(keyOf(next), target);
      builder.linkNodes(node, target.node, characters);
    }
  }
  return minimal(DFA.fromBuilder(builder, { maxCharacter: MAX_CODE_POINT }));
}

/** An automaton with numbered states, of which 0 is the first. */
export interface NumberedAutomaton {
  readonly states: readonly { readonly isFinal: boolean; readonly transitions: readonly [CharSet, number][] }[];
  readonly table: TransitionTable;
}

export function numbered(dfa: DFA): NumberedAutomaton {
  const nodes = [...new Set([dfa.initial, ...dfa.nodes()])];
  const numbers = new Map(nodes.map((node, number) => [node, number]));
  const numberOf = (node: DFA.Node): number => numbers.get(node) ?? 0;
  return {
    states: nodes.map((node) => ({
      isFinal: dfa.finals.has(node),
      transitions: [...node.out.invert(MAX_CODE_POINT)].map(([to, characters]) => [characters, numberOf(to)]),
    })),
    table: nodes.map((node) => [...node.out].map(([{ min, max }, to]) => [min, max, numberOf(to)])),
  };
}
