// The turn around the values: thinking, tool choice, partial messages, and the matcher's own steps.
import { expect, test } from '@jest/globals';
import { encodeChat, renderChat } from '../../../model/chat/index.js';
import { planOutput } from '../../../model/grammar/index.js';
import { Tokenizer } from '../../../model/tokenizer.js';
import { deltafin, K3_DATA, K3_MINI, testWithK3Data } from '../../helpers/product.js';
import { accepts, allowedIds, argument, call, callDemand, close, END, formatDemand, matcherFor } from './sampling.js';
import { mini, open, randomSource, randomTurn, tool, turn } from './sampling.js';

const CITY = { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] };
const ROME = call('weather', argument('city', 'string', 'Rome "{\n'));
const TURNS = {
  prose: turn('Hello'),
  json: turn('{"a":1}'),
  weather: turn('', ROME),
  twice: turn('', ROME, call('weather', argument('city', 'string', ''), 2)),
  'prose and weather': turn('Let me see.', ROME),
  'wrong weather': turn('', call('weather', argument('city', 'number', '1'))),
  other: turn('', call('other', argument('any', 'array', '[1]'))),
  stranger: turn('', call('stranger')),
};
const tools = (strict) => [tool('weather', CITY, strict), tool('other', { not: { type: 'null' } }, false)];
const JSON_OBJECT = { strict: true, param: 'format' };

test.each([
  [{ toolChoice: 'none', tools: tools(true) }, ['prose', 'json']],
  [{ toolChoice: 'required', tools: tools(false) }, ['weather', 'twice', 'other']],
  [{ toolChoice: 'required', tools: tools(false), allowedTools: ['weather'], parallelCalls: false }, ['weather']],
  [{ tools: tools(true) }, ['prose', 'json', 'weather', 'twice', 'prose and weather', 'other']],
  [{ tools: tools(false), allowedTools: ['other'] }, ['prose', 'json', 'other']],
  [{ tools: tools(false), format: JSON_OBJECT, parallelCalls: false }, ['json', 'weather', 'wrong weather', 'other']],
  [{ tools: tools(true), format: JSON_OBJECT, toolChoice: 'none' }, ['json']],
])('demand %# allows just its turns', async (demand, allowed) => {
  const matcher = await matcherFor({ ...demand, startsIn: 'response' });
  expect(Object.keys(TURNS).filter((name) => accepts(matcher, TURNS[name]))).toEqual(allowed);
});

test('auto with loose tools is never masked, nor is a request without tools', async () => {
  for (const demand of [{ tools: tools(false), parallelCalls: false }, { toolChoice: 'none' }, {}]) {
    expect(await planOutput({ ...demand, startsIn: 'think' }, mini)).toEqual({ unenforced: [] });
  }
});

test('a refusal names the tool, and a loose tool that falls back is listed', async () => {
  const required = (...given) => planOutput({ tools: given, toolChoice: 'required', startsIn: 'think' }, mini);
  expect((await required(...tools(true))).unenforced).toEqual([{ param: 'tool other', keyword: 'not' }]);
  await expect(required(tool('a', CITY), tool('b', { contains: {} }))).rejects.toThrow(/^tool b .*"contains"/);
  await expect(required(tool('n'.repeat(300), CITY))).rejects.toThrow(/longer than 220 bytes/);
  await expect(required()).rejects.toMatchObject({ param: 'tool_choice' });
});

test('the thinking is free, but only its own closing tag ends it', async () => {
  const matcher = await matcherFor(formatDemand(CITY, { startsIn: 'think' }));
  expect(allowedIds(matcher).filter((id) => mini.isSpecial(id))).toEqual([mini.specialIds.get('<|close|>')]);
  expect(allowedIds(matcher)).toHaveLength(mini.size - 255);
  const answer = turn('{"city":"Rome"}');
  expect(accepts(matcher, `No {JSON 漢\0${close('think')}${open('response')}${answer}`)).toBe(true);
  expect([answer, END].filter((text) => accepts(matcher, text))).toEqual([]);
});

test('a partial message is continued as the start of the value', async () => {
  const matcher = await matcherFor(formatDemand(CITY, { partialContent: '{"city": "Zü' }));
  expect(['rich"}', '{"city":"Rome"}'].filter((text) => accepts(matcher, turn(text)))).toEqual(['rich"}']);
  await expect(planOutput(formatDemand(CITY, { partialContent: 'Sure' }), mini)).rejects.toThrow(/partial message/);
  const loose = formatDemand(CITY, {
    partialContent: 'Sure',
    format: { schema: CITY, strict: false, param: 'format' },
  });
  expect(await planOutput(loose, mini)).toEqual({ unenforced: [{ param: 'format' }] });
});

test('forced tokens, refused tokens and rolling back leave the mask as it was', async () => {
  const schema = {
    properties: { é漢: { enum: ['😀 one', '😁 two'] }, n: { type: 'array' } },
    required: ['é漢', 'n'],
    type: 'object',
  };
  const matcher = await matcherFor(formatDemand(schema, { tools: [tool('f', schema)], startsIn: 'think' }));
  const random = randomSource(5);
  let forcedInAll = 0;
  function onStep(_, allowed) {
    const other = Math.floor(random() * (mini.size + 2));
    if (!allowed.includes(other)) expect(matcher.accept(other)).toBe(false);
    const forced = matcher.forcedTokens(6);
    expect(forced.length).toBeLessThanOrEqual(6);
    expect(forced.filter((id) => !matcher.accept(id))).toEqual([]);
    matcher.rollBack(forced.length);
    forcedInAll += forced.length;
    expect(allowedIds(matcher).join()).toBe(allowed.join());
  }
  for (let count = 0; count < 4; count++) randomTurn(matcher, random, { onStep });
  expect(forcedInAll).toBeGreaterThan(100);
});

test('nothing is masked after the end of the turn', async () => {
  const matcher = await matcherFor(formatDemand(null));
  for (const id of mini.encode(`${turn('{}')}more`, true)) expect(matcher.accept(id)).toBe(true);
  expect([matcher.isMasking, matcher.mask(new Float32Array(mini.size)), matcher.forcedTokens(4)]).toEqual([
    false,
    false,
    [],
  ]);
  matcher.rollBack(mini.encode('more', false).length + 1);
  expect(allowedIds(matcher)).toEqual([mini.specialIds.get('<|end_of_msg|>')]);
});

testWithK3Data('forced tokens are the very ones that the renderer gives a call', async () => {
  const tokenizer = Tokenizer.open(K3_DATA);
  const message = { role: 'assistant', tool_calls: [{ function: { name: 'f', arguments: '{"city":"Rome"}' } }] };
  const { ids } = encodeChat(
    tokenizer,
    renderChat(JSON.stringify({ messages: [message], thinking: { type: 'disabled' } })),
  );
  const start = ids.indexOf(tokenizer.specialIds.get('<|close|>'));
  const forced = (await matcherFor(callDemand(CITY, { parallelCalls: false }), tokenizer)).forcedTokens(100);
  expect(forced).toEqual(ids.slice(start, ids.indexOf(tokenizer.encode('Rome', false)[0], start)));
});

test('bench grammar reports every case', async () => {
  const { stdout, stderr } = await deltafin(['bench', 'grammar', '--model-root', K3_MINI, '--rounds', '1', '--json']);
  expect(stderr).toBe('');
  const { vocabulary, cases } = JSON.parse(stdout);
  expect(vocabulary).toBe(mini.size);
  expect(cases.filter(({ masks, medianSeconds }) => masks > 20 && medianSeconds > 0)).toHaveLength(5);
});
