// Writes a grammar in the engine's notation, and in a form that keeps clear of its optimiser's faults.

/** A rule's choices. Each is a list of atoms: one symbol, one class of symbols, or a rule's name. */
export type AtomChoices = readonly (readonly string[])[];

const isRuleName = (atom: string): boolean => /^\w/.test(atom);

function sharedLength(choices: AtomChoices): number {
  const [first] = choices;
  const differs = first.findIndex((atom, at) => choices.some((choice) => choice[at] !== atom));
  return differs < 0 ? first.length : differs;
}

export class EbnfWriter {
  readonly #lines: string[];
  #helpers = 0;

  constructor(root: string) {
    this.#lines = [`root ::= ${root}`, 'nothing ::= ""'];
  }

  get text(): string {
    return this.#lines.join('\n');
  }

  /**
   * Choices that begin alike are joined into one. The engine would merge their starts and their ends at once, and
   * `ab | ad | cb` could then match `cd`.
   */
  add(name: string, choices: AtomChoices): void {
    const byFirstAtom = new Map<string | undefined, (readonly string[])[]>();
    for (const choice of choices) {
      if (!byFirstAtom.get(choice.at(0))?.push(choice)) byFirstAtom.set(choice.at(0), [choice]);
    }
    const joined = [...byFirstAtom.values()].map((alike) => {
      const length = sharedLength(alike);
      if (alike.every((choice) => choice.length === length)) return alike[0];
      const helper = `h${this.#helpers++}`;
      this.add(
        helper,
        alike.map((choice) => choice.slice(length)),
      );
      return [...alike[0].slice(0, length), helper];
    });
    // The engine copies a rule of terminals alone into each place that uses it, and compiles every copy.
    const keptWhole = joined.flat().some(isRuleName) ? '' : ' nothing';
    const written = joined.map((choice) => choice.join(' ').replaceAll('" "', '') || '""');
    this.#lines.push(`${name} ::= ${written.join(' | ')}${keptWhole}`);
  }
}
