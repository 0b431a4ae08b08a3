// Writes whole turns under a grammar's mask, at random or from a script, and reads them with the real output parser.
import Ajv from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { OutputParser } from '../../../model/chat/index.js';
import { Grammars, planOutput } from '../../../model/grammar/index.js';
import { Tokenizer } from '../../../model/tokenizer.js';
import { K3_MINI } from '../../helpers/product.js';

export const mini = Tokenizer.open(K3_MINI);
const grammars = new Map();

export const validatorOf = (schema) => addFormats(new Ajv({ strict: false, logger: false })).compile(schema);

export function randomSource(seed) {
  let state = seed >>> 0;
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

export const formatDemand = (schema, more = {}) => ({
  format: { schema, strict: true, param: 'format' },
  startsIn: 'response',
  ...more,
});
export const tool = (name, schema, strict = true) => ({ name, schema, strict, param: `tool ${name}` });
export const callDemand = (schema, more = {}) => ({
  tools: [tool('f', schema)],
  toolChoice: 'required',
  startsIn: 'response',
  ...more,
});

/** The grammar crosses threads and is stored, so the tests use a copy that has been through JSON. */
export async function matcherFor(demand, tokenizer = mini) {
  const { grammar } = await planOutput(demand, tokenizer);
  if (!grammars.has(tokenizer)) grammars.set(tokenizer, new Grammars(tokenizer));
  return grammars.get(tokenizer).matcher(JSON.parse(JSON.stringify(grammar)));
}

export function allowedIds(matcher, tokenizer = mini) {
  const logits = new Float32Array(tokenizer.size + 3);
  matcher.mask(logits);
  const ids = [];
  for (let id = 0; id < logits.length; id++) if (logits[id] === 0) ids.push(id);
  return ids;
}

/** Whether the matcher takes all of `text`, in which markers are spelled out. It is left where it was. */
export function accepts(matcher, text, tokenizer = mini) {
  const ids = tokenizer.encode(text, true);
  const refused = ids.findIndex((id) => !matcher.accept(id));
  matcher.rollBack(refused < 0 ? ids.length : refused);
  return refused < 0;
}

export function readTurn(ids, thinking, tokenizer = mini) {
  const parser = new OutputParser(tokenizer, thinking);
  const deltas = [...ids.flatMap((id) => parser.push(id)), ...parser.end()];
  const ofKind = (wanted) => deltas.filter(({ kind }) => kind === wanted);
  const content = ofKind('content').map(({ text }) => text);
  return { content: content.join(''), calls: ofKind('toolCall'), finish: parser.finishReason };
}

const closers = new Map();

/**
 * Any allowed token may be drawn, as at an infinite temperature. Those that end a string, a list or an element are
 * favoured, so that turns finish. Returns undefined for one that did not. The matcher is left where it was.
 */
export function randomTurn(matcher, random, { tokenizer = mini, maxTokens = 400, onStep } = {}) {
  if (!closers.has(tokenizer)) {
    const isCloser = (id) => tokenizer.isSpecial(id) || /["\]},@]/.test(tokenizer.decode([id]));
    closers.set(
      tokenizer,
      Array.from({ length: tokenizer.size }, (_, id) => isCloser(id)),
    );
  }
  const ids = [];
  while (matcher.isMasking && ids.length < maxTokens) {
    const allowed = allowedIds(matcher, tokenizer);
    if (allowed.length === 0) throw new Error(`nothing may follow ${tokenizer.decode(ids)}`);
    onStep?.(ids, allowed);
    const draw = random();
    const favoured = allowed.filter((id) =>
      draw < 0.15 ? tokenizer.isSpecial(id) : draw < 0.45 && closers.get(tokenizer)[id],
    );
    const choices = favoured.length > 0 ? favoured : allowed;
    ids.push(choices[Math.floor(random() * choices.length)]);
    if (!matcher.accept(ids.at(-1))) throw new Error(`the mask allowed the refused end of ${tokenizer.decode(ids)}`);
  }
  const isFinished = !matcher.isMasking;
  matcher.rollBack(ids.length);
  return isFinished ? ids : undefined;
}

export const open = (header) => `<|open|>${header}<|sep|>`;
export const close = (name) => `<|close|>${name}<|sep|>`;
export const END = `${close('message')}<|end_of_msg|>`;
export const argument = (key, type, text) =>
  `${open(`argument key="${key}" type="${type}"`)}${text}${close('argument')}`;
export const call = (name, body = '', index = 1) =>
  `${open(`call tool="${name}" index="${index}"`)}${body}${close('call')}`;

/** A turn from inside `response` to its end. */
export const turn = (content, ...calls) =>
  content + close('response') + (calls.length > 0 ? open('tools') + calls.join('') + close('tools') : '') + END;
