import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ChatRequestError, encodeChat, OutputParser, renderChat } from '../../model/chat/index.js';
import { readJson, writeJson } from '../../model/chat/json-reader.js';
import { sortedJson, spacedJson } from '../../model/chat/python-json.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { K3_DATA, K3_MINI, readVectors, testWithK3Data } from '../helpers/product.js';

const mini = Tokenizer.open(K3_MINI);
const MARKERS = ['<|open|>', '<|close|>', '<|sep|>', '<|end_of_msg|>'];
const render = (request) => renderChat(JSON.stringify(request));
const idsOf = (request) => encodeChat(mini, render(request)).ids;
const userText = fc.string({
  unit: fc.oneof(fc.string({ unit: 'grapheme', maxLength: 2 }), fc.constantFrom(...MARKERS, '"', '&', '$&', '\n')),
});

function parse(tokenizer, thinking, ids) {
  const parser = new OutputParser(tokenizer, thinking);
  const deltas = [...ids.flatMap((id) => parser.push(id)), ...parser.end()];
  const of = (kind) => deltas.filter((delta) => delta.kind === kind);
  return {
    reasoning_content: of('reasoning')
      .map(({ text }) => text)
      .join(''),
    content: of('content')
      .map(({ text }) => text)
      .join(''),
    tool_calls: of('toolCall').map((call) => ({ name: call.name, arguments: call.arguments })),
    finish_reason: parser.finishReason,
  };
}

const expectedOutput = ({ reasoning_content, content, tool_calls, finish_reason }) => ({
  reasoning_content,
  content,
  tool_calls,
  finish_reason,
});

describe('rendering', () => {
  test.each(readVectors('chat'))('$name', ({ request_json, segments, error }) => {
    if (error) expect(() => renderChat(request_json)).toThrow(ChatRequestError);
    else expect(renderChat(request_json).segments).toEqual(segments);
  });

  testWithK3Data('every vector gives the real ids', () => {
    const tokenizer = Tokenizer.open(K3_DATA);
    for (const { name, request_json, ids } of readVectors('chat').filter(({ error }) => !error)) {
      expect([name, encodeChat(tokenizer, renderChat(request_json)).ids]).toEqual([name, ids]);
    }
  });

  test('boundaries end each message, and a user cannot forge one', () => {
    fc.assert(
      fc.property(fc.array(userText, { maxLength: 4 }), (texts) => {
        const messages = texts.map((content) => ({ role: 'user', name: content, content }));
        const { ids, boundaries } = encodeChat(mini, render({ messages, reasoning_effort: 'none' }));
        expect(boundaries).toHaveLength(texts.length);
        expect(ids.flatMap((id, at) => (mini.stopIds.includes(id) ? at + 1 : []))).toEqual(boundaries);
        expect(ids.filter((id) => mini.isSpecial(id))).toHaveLength(5 * texts.length + 4);
      }),
      { seed: 3 },
    );
  });

  test('the first boundary ends the notes and the leading system messages', () => {
    const messages = ['system', 'developer', 'user', 'system'].map((role) => ({ role, content: role }));
    const { ids, boundaries } = encodeChat(mini, render({ messages, tools: [{ type: 'function' }] }));
    const endings = boundaries.map(
      (length) => /(\w+)<\|close\|>message[^m]*msg\|>$/.exec(mini.decode(ids.slice(0, length)))[1],
    );
    expect(endings).toEqual(['developer', 'user', 'system']);
  });

  test.each([
    [{ content: 'A' }, '<|open|>response<|sep|>A', false],
    [{ reasoning_content: 'R' }, '<|open|>think<|sep|>R', true],
    [
      { reasoning_content: 'R', content: 'A' },
      '<|open|>think<|sep|>R<|close|>think<|sep|><|open|>response<|sep|>A',
      false,
    ],
    [{ content: '' }, '<|open|>think<|sep|>', true],
  ])('a partial last message %j is continued, after the notes', (fields, ending, thinking) => {
    const rendered = render({ messages: [{ role: 'assistant', partial: true, ...fields }], tool_choice: 'none' });
    const [, turn] = rendered.segments
      .map(([text]) => text)
      .join('')
      .split('next message.<|close|>message<|sep|><|end_of_msg|>');
    expect([turn, rendered.thinking]).toEqual([`<|open|>message role="assistant"<|sep|>${ending}`, thinking]);
  });

  const deep = '['.repeat(100_000);
  test.each([
    [null, '{"messages":[],}'],
    [null, '[]'],
    [null, `{"tools":${deep}`],
    ['messages', '{}'],
    ['tools', '{"messages":[],"tools":{}}'],
    ['reasoning_effort', '{"messages":[],"reasoning_effort":"huge"}'],
    ['thinking.effort', '{"messages":[],"thinking":{"effort":3}}'],
    ['messages[1].role', '{"messages":[{"role":"user"},{"role":"robot"}]}'],
    ['messages[0].content[0].image_url', '{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}'],
    ['messages[0].tool_call_id', '{"messages":[{"role":"tool","tool_call_id":"x"}]}'],
    [
      'messages[0].tool_calls[0].arguments',
      `{"messages":[{"role":"assistant","tool_calls":[{"name":"f","arguments":"{\\"a\\":${deep}"}]}]}`,
    ],
  ])('an error names the field %s', (param, request) => {
    expect(() => renderChat(request)).toThrow(expect.objectContaining({ name: 'ChatRequestError', param }));
  });

  test('a request of many small parts does not overflow the stack', () => {
    const content = Array(200_000).fill({ type: 'text', text: 'a' });
    const rendered = render({ messages: [{ role: 'user', content }] });
    expect(rendered.segments.length).toBeGreaterThan(200_000);
    expect(encodeChat(mini, rendered, 500).ids).toHaveLength(501);
  });
});

describe('JSON', () => {
  test('is read and written without changing its meaning', () => {
    fc.assert(
      fc.property(fc.json({ stringUnit: 'binary' }), (text) => {
        for (const write of [sortedJson, spacedJson, writeJson])
          expect(JSON.stringify(JSON.parse(write(readJson(text))), sortKeys)).toBe(
            JSON.stringify(JSON.parse(text), sortKeys),
          );
      }),
      { seed: 4 },
    );
  });

  test('is refused exactly when JSON.parse refuses it', () => {
    const accepts = (read, text) => {
      try {
        read(text);
        return true;
      } catch {
        return false;
      }
    };
    const unit = fc.constantFrom(...'{}[],:"\\ \n01-.eu', 'true', 'null', 'NaN', '"a"');
    fc.assert(
      fc.property(fc.string({ unit, maxLength: 6 }), (text) => accepts(readJson, text) === accepts(JSON.parse, text)),
      { seed: 5, numRuns: 5000 },
    );
  });

  function sortKeys(_, value) {
    return value?.constructor === Object ? Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)) : value;
  }
});

describe('parsing the output', () => {
  // Where a vector is cut short, or counts tokens, its result depends on the vocabulary.
  test.each(readVectors('chat-output').filter(({ drop_last }) => !drop_last))('$name', (vector) => {
    expect(parse(mini, vector.thinking, encodeChat(mini, vector).ids)).toEqual(expectedOutput(vector));
  });

  testWithK3Data('every vector, on the real ids', () => {
    const tokenizer = Tokenizer.open(K3_DATA);
    for (const vector of readVectors('chat-output')) {
      expect([vector.name, parse(tokenizer, vector.thinking, vector.ids)]).toEqual([
        vector.name,
        expectedOutput(vector),
      ]);
    }
  });

  test('a rendered turn parses back to itself', () => {
    const call = fc.record({
      name: fc.stringMatching(/^[a-z&"]{1,8}$/),
      arguments: fc
        .dictionary(fc.string({ maxLength: 8 }), fc.oneof(userText, fc.jsonValue()))
        .map((value) => JSON.stringify(value)),
    });
    fc.assert(
      fc.property(userText, userText, fc.array(call, { maxLength: 3 }), (reasoning_content, content, tool_calls) => {
        const turn = { reasoning_content, content, tool_calls };
        const ids = idsOf({ messages: [{ role: 'assistant', ...turn }] }).slice(idsOf({ messages: [] }).length);
        expect(parse(mini, true, ids)).toEqual({ ...turn, finish_reason: tool_calls.length ? 'tool_calls' : 'stop' });
      }),
      { seed: 6 },
    );
  });

  test('no marker reaches the client, however text is divided into tokens', () => {
    const words = ['think', 'response', 'tools', 'call tool="f"', 'argument key="k"', 'json', 'message', ' ', 'é😀'];
    fc.assert(
      fc.property(
        fc.boolean(),
        fc.array(fc.constantFrom(...MARKERS.slice(0, 3), '[PAD]', ...words), { maxLength: 14, size: 'max' }),
        (thinking, parts) => {
          const whole = parse(
            mini,
            thinking,
            parts.flatMap((part) => mini.encode(part, true)),
          );
          const letters = parts.flatMap((part) => (words.includes(part) ? [...part] : part));
          expect(
            parse(
              mini,
              thinking,
              letters.flatMap((letter) => mini.encode(letter, true)),
            ),
          ).toEqual(whole);
          expect(JSON.stringify(whole)).not.toMatch(/<\||PAD|\ufffd/);
        },
      ),
      { seed: 7, numRuns: 500 },
    );
  });

  test('an answer inside the thought is the content too, unless there is content already', () => {
    const contentOf = (thinking, text) => parse(mini, thinking, mini.encode(text, true)).content;
    expect(contentOf(true, 'Four.<|close|>response<|sep|>')).toBe('Four.');
    expect(contentOf(false, 'A<|open|>think<|sep|>B<|close|>response<|sep|>')).toBe('A');
    expect(contentOf(true, 'Four.')).toBe('');
  });

  test('a header of 257 tokens is text', () => {
    const [open, sep, a] = ['<|open|>', '<|sep|>', 'a'].flatMap((part) => mini.encode(part, true));
    expect(parse(mini, false, [open, ...Array(256).fill(a), sep]).content).toBe('');
    expect(parse(mini, false, [open, ...Array(257).fill(a), sep]).content).toBe('a'.repeat(257));
  });
});
