// The boundary to XGrammar, the WebAssembly engine that parses by a grammar and tells which tokens may come next.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { compileFunction } from 'node:vm';
import type * as XGrammar from '@mlc-ai/web-xgrammar';
import { UNUSED_SYMBOL } from './symbols.js';
import { withinTimeLimit } from './time-limit.js';

/** The package's types say text, but it passes bytes on as they are. */
const asText = (symbols: Uint8Array): string => symbols as unknown as string;

// The package wraps these native calls in promises, but masks are needed at once and a compile has to be interruptible.
interface NativeVector {
  size(): number;
  get(index: number): number;
  delete(): void;
}
interface NativeMatcher {
  GetNextTokenBitmask(tokens: number): NativeVector;
}
interface NativeCompiler {
  CompileGrammar(grammar: unknown): unknown;
}

type Bundle = (...globals: unknown[]) => void;
let evaluateBundle: Bundle | undefined;

/**
 * A new instance with its own memory, which is freed with it, and whose failure harms no other grammar.
 * The package calls its CommonJS bundle an ES module, so Node cannot load it. It is run here as a browser would run it.
 */
function newInstance(): typeof XGrammar {
  const path = createRequire(import.meta.url).resolve('@mlc-ai/web-xgrammar');
  const names = ['exports', 'module', 'process', 'location', 'console'];
  evaluateBundle ??= compileFunction(readFileSync(path, 'utf8'), names) as unknown as Bundle;
  const exports = {};
  // The engine logs each token that it rejects after the end, and throws whatever else it has to say.
  const silent = { log: () => undefined, warn: () => undefined, error: () => undefined };
  evaluateBundle(exports, {}, undefined, pathToFileURL(path), silent);
  return exports as typeof XGrammar;
}

/** One sequence's place in a grammar. Tokens are numbered by their place in the list that was compiled. */
export class Parser {
  constructor(
    private readonly matcher: XGrammar.GrammarMatcher,
    private readonly tokens: number,
  ) {}

  /** One bit for each token, set if it may come next. */
  allowed(): Int32Array {
    const vector = (this.matcher as unknown as { handle: NativeMatcher }).handle.GetNextTokenBitmask(this.tokens);
    const bits = Int32Array.from({ length: vector.size() }, (_, index) => vector.get(index));
    vector.delete();
    return bits;
  }

  accept(token: number): boolean {
    return this.matcher.acceptToken(token);
  }

  acceptSymbols(symbols: Uint8Array): boolean {
    return this.matcher._acceptString(asText(symbols));
  }

  rollBack(count: number): void {
    this.matcher.rollBack(count);
  }

  /** The symbols that every continuation begins with, read as UTF-8. */
  forcedText(): string {
    return this.matcher.findJumpForwardString();
  }

  close(): void {
    this.matcher.dispose();
  }
}

/**
 * In its sorted vocabulary, the engine skips the tokens after a rejected one for as long as they contain it, where it
 * means those that begin with it: rejecting "on" loses "oon". A shorter token between the two ends such a run.
 */
function separatorsFor(tokens: readonly Uint8Array[]): Uint8Array[] {
  const sorted = tokens.map((token) => Buffer.from(token).toString('latin1')).sort();
  return sorted.slice(1).flatMap((token, at) => {
    const previous = sorted[at];
    let shared = 0;
    while (shared < previous.length && previous[shared] === token[shared]) shared++;
    const isMistaken = shared < previous.length && token.includes(previous.slice(0, shared + 1));
    return isMistaken ? [Buffer.from(token.slice(0, shared + 1), 'latin1')] : [];
  });
}

/** Resolves to a function that starts a parser. */
export async function compile(
  ebnf: string,
  tokens: readonly Uint8Array[],
  timeLimitMs: number,
): Promise<() => Promise<Parser>> {
  const { CompiledGrammar, Grammar, GrammarCompiler, GrammarMatcher, TokenizerInfo } = newInstance();
  const all = [...tokens, Uint8Array.of(UNUSED_SYMBOL), ...separatorsFor(tokens)].map(asText);
  const info = await TokenizerInfo.createTokenizerInfo(all, 'raw', false, all.length, tokens.length);
  const compiler = await GrammarCompiler.createGrammarCompiler(info, false);
  const grammar = await Grammar.fromEBNF(ebnf);
  const native = compiler.handle as NativeCompiler;
  const compiled = new CompiledGrammar(withinTimeLimit(timeLimitMs, () => native.CompileGrammar(grammar.handle)));
  return async () => new Parser(await GrammarMatcher.createGrammarMatcher(compiled), all.length);
}
