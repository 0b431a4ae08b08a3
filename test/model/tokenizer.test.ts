import { createHash } from 'node:crypto';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { describe, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { textSlices } from '../../model/text-slices.js';
import { readStopIds, Tokenizer } from '../../model/tokenizer.js';
import { deltafin, K3_DATA, K3_MINI, readVectors, scratchFolder, testWithK3Data } from '../helpers/product.js';

const { Tiktoken } = createRequire(import.meta.url)('tiktoken/lite');
/** As Moonshot's tokenizer has it. */
const SPLIT_PATTERN = String.raw`[\p{Han}]+
[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?
[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?
\p{N}{1,3}
 ?[^\s\p{L}\p{N}]+[\r\n]*
\s*[\r\n]+
\s+(?!\S)
\s+`.replaceAll('\n', '|');

const mini = Tokenizer.open(K3_MINI);
const anyText = fc.string({
  unit: fc.oneof(
    fc.string({ unit: 'binary', maxLength: 2 }),
    fc.constantFrom(' ', '\n', '\ufeff', '\ud83d', '<|sep|>', '漢'),
  ),
});

function tokenizerFolder(changeRanks = (text) => text) {
  const folder = scratchFolder();
  cpSync(join(K3_MINI, 'tokenizer_config.json'), join(folder, 'tokenizer_config.json'));
  writeFileSync(join(folder, 'tiktoken.model'), changeRanks(readFileSync(join(K3_MINI, 'tiktoken.model'), 'utf8')));
  return folder;
}

testWithK3Data('every vector of the real tokenizer', () => {
  const tokenizer = Tokenizer.open(K3_DATA);
  expect([tokenizer.size, tokenizer.stopIds]).toEqual([163840, [163585, 163586]]);
  for (const { name, text, ids, ids_special = ids, ...long } of readVectors('tokenizer')) {
    if (text === undefined) {
      const found = tokenizer.encode((long.prefix ?? '') + long.repeat.repeat(long.count) + (long.suffix ?? ''), false);
      const hash = createHash('sha256').update(found.join()).digest('hex');
      expect([name, found.length, hash]).toEqual([name, long.n_ids, long.ids_sha256]);
    } else {
      expect([name, tokenizer.encode(text, false), tokenizer.encode(text, true)]).toEqual([name, ids, ids_special]);
      expect([tokenizer.decode(ids), tokenizer.decode(ids_special)]).toEqual([
        text.toWellFormed(),
        text.toWellFormed(),
      ]);
    }
  }
});

test('any text comes back from its ids, and holds no special token unless allowed', () => {
  fc.assert(
    fc.property(anyText, (text) => {
      const ids = mini.encode(text, false);
      expect(ids.filter((id) => mini.isSpecial(id))).toEqual([]);
      expect(mini.decode(ids)).toBe(text.toWellFormed());
      expect(mini.decode(mini.encode(text, true))).toBe(text.toWellFormed());
    }),
    { seed: 1 },
  );
});

test('streamed decoding equals whole decoding for any ids', () => {
  fc.assert(
    fc.property(fc.array(fc.oneof(fc.nat(255), fc.nat(mini.size + 2))), (ids) => {
      const decoder = mini.streamDecoder();
      expect(ids.map((id) => decoder.push(id)).join('') + decoder.flush()).toBe(mini.decode(ids));
    }),
    { seed: 2 },
  );
});

test('long text is cut by code points, within runs and at blocks', () => {
  const lengths = (text) => [...textSlices(text)].map((slice) => [...slice].length);
  expect(lengths('😀'.repeat(25_000))).toEqual([25_000]);
  expect(lengths(`a ${'😀'.repeat(50_001)}`)).toEqual([25_002, 25_000, 1]);
  expect(lengths(`${'\x1c\x85'.repeat(12_501)}a`)).toEqual([25_000, 3]);
  expect(lengths('ab '.repeat(130_000) + 'c'.repeat(36_000))).toEqual([400_000, 25_000, 1000]);
});

const RUN_UNITS = [
  'l',
  'L',
  'ab',
  'é',
  '漢',
  '々',
  '!',
  ' ',
  '\n',
  '\t ',
  '\x85',
  '\u0301',
  '😀',
  '\u0295',
  '\u{323b0}',
  '\u{10940}',
  "'s",
  '7',
  '\\]^-',
];

test('long pieces get the ids that tiktoken’s own merge gives them', () => {
  const ranks = readFileSync(join(K3_DATA || K3_MINI, 'tiktoken.model'), 'utf8');
  const [reference, tokenizer] = [new Tiktoken(ranks, {}, SPLIT_PATTERN), Tokenizer.open(K3_DATA || K3_MINI)];
  const run = fc
    .tuple(fc.constantFrom(...RUN_UNITS), fc.constantFrom(1, 2, 3, 130, 257, 300))
    .map(([unit, count]) => unit.repeat(count));
  const word = fc.string({ unit: fc.constantFrom(...'etaoinshl'), minLength: 260, maxLength: 400 });
  fc.assert(
    fc.property(fc.array(fc.oneof({ weight: 5, arbitrary: run }, word), { maxLength: 8 }), (runs) => {
      const text = runs.join('');
      expect(tokenizer.encode(text, false).join()).toBe(reference.encode_ordinary(text).join());
    }),
    { seed: 3, numRuns: 300 },
  );
});

test('tiktoken is never given a long piece, on which its time is quadratic', () => {
  const encode = jest.spyOn(Tiktoken.prototype, 'encode_ordinary');
  for (const unit of ['l', ' ', '漢', '=']) {
    const text = `a ${unit.repeat(30_000)} b`;
    expect(mini.decode(mini.encode(text, false))).toBe(text);
  }
  const longest = Math.max(...encode.mock.calls.map(([text]) => text.length));
  encode.mockRestore();
  expect(longest).toBeGreaterThan(0);
  expect(longest).toBeLessThan(300);
});

test('encoding stops soon after a limit', () => {
  expect(mini.encode('a b '.repeat(300_000), false, 10).length).toBeLessThan(210_000);
});

test('both end tokens stop, with or without a generation config', () => {
  expect(readStopIds(K3_MINI)).toEqual([1793, 1794]);
  expect(Tokenizer.open(tokenizerFolder()).stopIds).toEqual([1793, 1794]);
});

describe('the rank file', () => {
  test('reads the same with a BOM, CRLF and blank lines', () => {
    const folder = tokenizerFolder((text) => `\ufeff${text.replaceAll('\n', ' \r\n\r\n')}`);
    expect(Tokenizer.open(folder).encode('The capital of France', false)).toEqual(
      mini.encode('The capital of France', false),
    );
  });

  test.each([
    [/Git LFS pointer/, () => 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n'],
    [/line 1 is not a token/, () => '<html>'],
    [/byte 0 has no token/, () => ''],
    [/a rank is missing/, (text) => text.replace(/^.* 700\n/m, '\n')],
    [/do not follow the 1000 tokens/, (text) => text.split('\n').slice(0, 1000).join('\n')],
  ])('is refused: %s', (message, change) => {
    expect(() => Tokenizer.open(tokenizerFolder(change))).toThrow(message);
  });
});

describe('deltafin tokenize', () => {
  test('needs only the tokenizer files, and keeps every character', async () => {
    const input = '\ufeffa\r\n<|end_of_msg|> ';
    const { stdout } = await deltafin(['tokenize', '--model-root', tokenizerFolder()], { input });
    expect(JSON.parse(stdout)).toEqual(mini.encode(input, false));
  });

  test('--chat renders a request, even one saved as UTF-16', async () => {
    const { request, prompt_ids } = readVectors('k3-mini').find((vector) => vector.request);
    const input = Buffer.from(`\ufeff${JSON.stringify(request)}`, 'utf16le');
    expect(JSON.parse((await deltafin(['tokenize', '--chat'], { input })).stdout)).toEqual(prompt_ids);
  });

  test('a bad request is one line', async () => {
    const result = await deltafin(['tokenize', '--chat'], { input: '{"messages":[{"content":"Hi"}]}' });
    expect(result).toMatchObject({ code: 1, stdout: '', stderr: 'deltafin: messages[0].role is missing\n' });
  });
});
