// Turns a schema's `pattern` into the automaton of all the strings in which that regular expression finds a match.
import { LRUCache } from 'lru-cache';
import { DFA, JS, NFA, type Concatenation, type Element, type NoParent } from 'refa';
import { complement, explore, intersection, limitedStates, minimal, withinStateLimit } from './automata.js';
import { MAX_CODE_POINT, MAX_STATES } from './automata.js';
import { Unenforceable } from './demand.js';

/** Also keeps a pattern's nesting within what the parser's recursion can take. */
const MAX_PATTERN_LENGTH = 2048;

type Alternatives = readonly NoParent<Concatenation>[];
/** Whether `^` holds at a place in the pattern. After text that may be empty, that is not known. */
type AtStart = boolean | 'unknown';

const unsupported = (what: string): Unenforceable => new Unenforceable('pattern', `has ${what}`);

function hasAssertion(element: NoParent<Element>): boolean {
  if (element.type === 'Assertion') return true;
  return 'alternatives' in element && element.alternatives.some(({ elements }) => elements.some(hasAssertion));
}

/**
 * Works from right to left. `rest` accepts all of the string after the part at hand, so a lookahead is an
 * intersection with it. The parser gives `^` and `$` as "no character behind" and "no character ahead".
 */
class PatternAutomata {
  constructor(private readonly options: DFA.Options) {}

  search(alternatives: Alternatives): DFA {
    const anything = DFA.all(this.options);
    const later = NFA.all(this.options);
    later.withoutEmptyWord();
    later.append(this.#either(alternatives, anything, false));
    return this.#union([later, this.#either(alternatives, anything, true)]);
  }

  #union(automata: readonly (DFA | NFA)[]): DFA {
    const union = NFA.empty(this.options);
    for (const automaton of automata) union.union(automaton instanceof NFA ? automaton : NFA.fromFA(automaton));
    return minimal(DFA.fromFA(union, limitedStates()));
  }

  #either(alternatives: Alternatives, rest: DFA, atStart: AtStart): DFA {
    return this.#union(alternatives.map(({ elements }) => this.#sequence(elements, rest, atStart)));
  }

  #sequence(elements: readonly NoParent<Element>[], rest: DFA, atStart: AtStart): DFA {
    if (elements.length === 0) return rest;
    const found = elements.findIndex(hasAssertion);
    const count = found < 0 ? elements.length : Math.max(1, found);
    const [first] = elements;
    const after = this.#sequence(
      elements.slice(count),
      rest,
      atStart && (first.type === 'Assertion' ? atStart : 'unknown'),
    );
    if (found === 0) return this.#asserting(first, after, atStart);
    const plain = { type: 'Concatenation' as const, elements: elements.slice(0, count) };
    const nfa = NFA.fromRegex(plain, this.options, {}, new NFA.LimitedNodeFactory(MAX_STATES));
    nfa.append(after);
    return this.#union([nfa]);
  }

  #asserting(element: NoParent<Element>, rest: DFA, atStart: AtStart): DFA {
    if (element.type === 'Alternation') return this.#either(element.alternatives, rest, atStart);
    if (element.type === 'Quantifier' && element.max === 1) {
      const once = this.#either(element.alternatives, rest, atStart);
      return element.min === 0 ? this.#union([once, rest]) : once;
    }
    if (element.type !== 'Assertion') throw unsupported('an anchor or a lookaround inside a repetition');
    if (element.kind === 'ahead') {
      const ahead = this.#either(element.alternatives, DFA.all(this.options), atStart);
      return intersection(rest, element.negate ? complement(ahead) : ahead);
    }
    const behind = element.alternatives.flatMap(({ elements }) => elements);
    const isAnyCharacter = behind.length === 1 && behind[0].type === 'CharacterClass' && behind[0].characters.isAll;
    if (!element.negate || !isAnyCharacter || element.alternatives.length > 1) {
      throw unsupported('a lookbehind or a word boundary');
    }
    if (atStart === 'unknown') throw unsupported('a ^ after other text');
    return atStart ? rest : DFA.empty(this.options);
  }
}

/** Validators use the `u` flag, but patterns written for other languages often have escapes that it forbids. */
function parserOf(source: string): JS.Parser {
  for (const flags of ['u', '']) {
    try {
      return JS.Parser.fromLiteral({ source, flags }, { ecmaVersion: 2024 });
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
    }
  }
  throw new Unenforceable('pattern', 'is not a JavaScript regular expression');
}

function build(pattern: string): DFA {
  if (pattern.length > MAX_PATTERN_LENGTH) throw unsupported(`more than the limit of ${MAX_PATTERN_LENGTH} characters`);
  const parser = parserOf(pattern);
  const { expression, maxCharacter } = parser.parse({
    backreferences: 'unknown',
    maxBackreferenceWords: 0,
    getUnknownId: () => {
      throw unsupported('a backreference');
    },
  });
  const dfa = new PatternAutomata({ maxCharacter }).search(expression.alternatives);
  // Without the `u` flag the alphabet ends at U+FFFF, and all automata need one alphabet.
  return explore({
    start: dfa.initial,
    transitions: (node) => node.out.invert(MAX_CODE_POINT),
    isFinal: (node) => dfa.finals.has(node),
    keyOf: (node) => node,
  });
}

const built = new LRUCache<string, DFA>({ max: 128, memoMethod: (pattern) => build(pattern) });

export const patternAutomaton = (pattern: string): DFA => withinStateLimit('pattern', () => built.memo(pattern));
