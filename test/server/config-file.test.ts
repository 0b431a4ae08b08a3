import { copyFileSync, existsSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Command } from 'commander';
import fc from 'fast-check';
import { applyConfigFile } from '../../cli/coordinate/config-flags.js';
import { registerCoordinate } from '../../cli/coordinate/command.js';
import { UserError } from '../../support/errors.js';
import { packageRoot } from '../../support/package-root.js';
import { scratchFolder } from '../helpers/product.js';
import { startServer } from '../helpers/server.js';

const path = join(scratchFolder(), 'server.yaml');

function flagsFrom(content) {
  writeFileSync(path, content);
  const program = new Command();
  registerCoordinate(program);
  applyConfigFile(program.commands[0], path);
  return program.commands[0].opts();
}

test('a version 1 file starts the server, and flags win', async () => {
  copyFileSync(join(packageRoot, 'test/fixtures/server-config-v1.yaml'), path);
  const server = await startServer(['--max-tokens', '2'], { command: ['serve', '--config', path], apiKey: '0123' });
  expect((await server.openai.models.list()).data[0].context_length).toBe(300);
  expect((await server.text({ prompt: 'The capital of France is' })).choices[0].text).toBe(' Paris.');
  expect((await fetch(`${server.url}/metrics`)).status).toBe(401);
  await server.stop();
  expect(existsSync(join(dirname(path), 'states'))).toBe(true);
});

const CLEAN = 'port: 81\nmax-tokens: 7\nprefetch: off\nallow-unauthenticated: true\ndevice: cpu\n';

test.each([
  ['plain', CLEAN],
  ['with a BOM, CRLF, blank lines and comments', `\uFEFF# Mine\r\n\r\n---\r\n${CLEAN.replaceAll('\n', '  \r\n\r\n')}`],
  ['with no-break spaces and // comments', `// Mine\n${CLEAN.replaceAll(' ', '\u00a0')}`],
  ['in UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le')],
  [
    'in other spellings',
    'Port: "81"\nMAX_TOKENS: 7.0\nprefetch: False\nallowUnauthenticated: yes\n--device: CPU\nqueue:\nhost: null',
  ],
  [
    'as JSON',
    JSON.stringify(
      { version: 1, port: 81, maxTokens: 7, prefetch: false, allow_unauthenticated: true, device: 'cpu' },
      null,
      '\t',
    ),
  ],
])('a file %s reads the same', (_, content) => {
  const expected = {
    port: 81,
    maxTokens: 7,
    prefetch: 'off',
    allowUnauthenticated: true,
    device: 'cpu',
    queue: 16,
    host: '127.0.0.1',
  };
  expect(flagsFrom(content)).toMatchObject(expected);
});

test('the request defaults, the names and the access lists are settings too', () => {
  const lines = [
    'temperature: 1.0',
    'top_p: 0.95',
    'reasoning-effort: None',
    'thinking-budget: 0',
    'restore-reasoning: on',
  ];
  const lists = ['model-name: k3', 'allow-hosts: [a, b]', 'allow-origin:\n  - http://localhost:3000'];
  expect(flagsFrom(['version: 1', ...lines, ...lists].join('\n'))).toMatchObject({
    temperature: 1,
    topP: 0.95,
    reasoningEffort: 'none',
    thinkingBudget: 0,
    restoreReasoning: true,
    modelName: ['k3'],
    allowHost: ['a', 'b'],
    allowOrigin: ['http://localhost:3000'],
  });
});

test('paths start at the file’s folder or the home, and URLs stay', () => {
  const { drive } = flagsFrom('drives:\n  - a,rate=7.1GB/s\n  - ~/b\n  - /c\n  - http://127.0.0.1:1/k3\n');
  expect(drive).toEqual([join(dirname(path), 'a,rate=7.1GB/s'), join(homedir(), 'b'), '/c', 'http://127.0.0.1:1/k3']);
});

test.each([
  ['port: 1\nprot: 2', /line 2: prot: no such setting/],
  ['port: eighty', /line 1: port: Give a whole number/],
  ['port: [1, 2]', /one value/],
  ['port: {a: 1}', /give a value/],
  ['max-tokens: 1\nmax_tokens: 2', /line 2: max_tokens: set twice/],
  ['version: 2\nnew-thing: 1', /reads version 1/],
  ['api-key:', /line 1: api-key: it is empty/],
  ['config: other.yaml', /no such setting/],
  ['\n', /is empty/],
  ['port = 1', /must hold settings/],
  ['{"port": 1', /not valid YAML or JSON/],
  [`port: ${'['.repeat(30_000)}`, /not valid YAML or JSON/],
  ['#'.repeat(70_000), /larger than the limit/],
])('a bad file gets one line that names the cause (%#)', (content, cause) => {
  expect(() => flagsFrom(content)).toThrow(cause);
});

test('any text gives settings or a UserError', () => {
  const unit = fc.constantFrom(
    'port',
    'drive',
    'version',
    ': ',
    '1',
    '\n',
    ' ',
    '- ',
    '? ',
    '&a ',
    '*a',
    '!!binary ',
    ...'[]{},"#|~',
  );
  const property = fc.property(fc.string({ unit, maxLength: 12 }), (content) => {
    try {
      return Number.isInteger(flagsFrom(content).port);
    } catch (error) {
      return error instanceof UserError;
    }
  });
  fc.assert(property, { seed: 4, numRuns: 200 });
});
