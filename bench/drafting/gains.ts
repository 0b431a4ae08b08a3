// What drafts gain when reads dominate: k3-mini with no cache behind a paced drive. `auto` starts cold on each task,
// and is set against no drafts and against fixed widths.
// Usage: node dist/bench/drafting.js [--task NAME]... [--drafter ngram|dspark|qwen]... [--mbps 10] [--threads N]
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { openEngine } from '../../setup/open/engine.js';
import { chatPrompt } from '../../coordinator/prompt.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { bundledModelRoot } from '../../model/bundled.js';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { packageRoot } from '../../support/package-root.js';
import { Tokenizer } from '../../model/tokenizer.js';

const WEATHER_TOOL = {
  type: 'function',
  function: {
    name: 'get_weather',
    description: 'Get the current weather in a city',
    parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
  },
};

const ask = (content: string, tools?: object[]): object => ({ messages: [{ role: 'user', content }], tools });

const TASKS: Record<string, object[]> = {
  stories: [ask('Tell me a story about a whale.')],
  facts: [ask('What are the three largest moons of Saturn?'), ask('What is 47 + 38?')],
  tools: [ask("What's the weather in Oslo and Lima?", [WEATHER_TOOL])],
  copying: ['silver otter finds the key', 'the patient cat held the bell', 'a young seal met Alice'].map((text) =>
    ask(`Repeat after me: ${text}`),
  ),
};

const WIDTHS = [1, 2, 4, 7];
const DRAFTERS = {
  ngram: undefined,
  dspark: join(packageRoot, 'test/models/dspark-mini'),
  qwen: join(packageRoot, 'test/models/qwen3-mini'),
};

const { values: flags } = parseArgs({
  options: {
    task: { type: 'string', multiple: true, default: Object.keys(TASKS) },
    drafter: { type: 'string', multiple: true, default: Object.keys(DRAFTERS) },
    mbps: { type: 'string', default: '10' },
    threads: { type: 'string', default: '1' },
  },
});
const tokenizer = Tokenizer.open(bundledModelRoot);
const PACED = [`${bundledModelRoot},limit=${flags.mbps}MB/s`];
const { layers, perToken, expertBytes } = expertGeometry(readConfig(bundledModelRoot));
const readSecondsPerToken = (layers * perToken * expertBytes) / (1e6 * Number(flags.mbps));

/** Decoding only: drafts do not touch the prefill. */
async function measure(task: string, arm: EngineOptions): Promise<{ rate: number; text: string; accepted: string }> {
  const common = {
    modelRoot: bundledModelRoot,
    device: 'cpu',
    threads: Number(flags.threads),
    cacheGb: 0,
    prefetch: false,
  } as const;
  const engine = await openEngine({ ...common, drives: PACED, onWarning: () => undefined, ...arm });
  try {
    const ids: number[] = [];
    let seconds = 0;
    for (const request of TASKS[task]) {
      const generation = engine.generate({ promptIds: chatPrompt(tokenizer, request).ids, maxNew: 128 });
      for await (const { id } of generation) ids.push(id);
      seconds += generation.stats.decodeSeconds;
    }
    const { draftsAccepted, draftsProposed } = engine.status().counters;
    return {
      rate: (ids.length - TASKS[task].length) / seconds,
      text: ids.join(),
      accepted: `${draftsAccepted}/${draftsProposed}`,
    };
  } finally {
    await engine.close();
  }
}

async function compare(task: string, draft: keyof typeof DRAFTERS): Promise<string[]> {
  const draftModel = DRAFTERS[draft];
  const off = await measure(task, { draft: 'off' });
  const auto = await measure(task, { draft: 'auto', draftModel });
  const fixed = [];
  for (const draftWidth of WIDTHS)
    fixed.push({ draftWidth, ...(await measure(task, { draft, draftModel, draftWidth })) });
  if ([auto, ...fixed].some(({ text }) => text !== off.text)) throw new Error(`${draft} changed the tokens of ${task}`);
  const percent = (share: number): string => `${(100 * share).toFixed(0)}%`;
  return [
    task,
    draft,
    percent(readSecondsPerToken * off.rate),
    off.rate.toFixed(1),
    percent(auto.rate / off.rate),
    auto.accepted,
    fixed.map(({ draftWidth, rate }) => `${draftWidth}: ${percent(rate / off.rate)}`).join(', '),
    percent(auto.rate / Math.max(...fixed.map(({ rate }) => rate))),
  ];
}

const HEADINGS = [
  'Task',
  'Drafter',
  'Reads',
  'Off, tok/s',
  'Auto ÷ off',
  'Accepted',
  'Fixed widths ÷ off',
  'Auto ÷ best fixed',
];
const printRow = (cells: readonly string[]): void => console.log(`| ${cells.join(' | ')} |`);
printRow(HEADINGS);
printRow(HEADINGS.map(() => '---'));
for (const task of flags.task) {
  for (const draft of flags.drafter) printRow(await compare(task, draft as keyof typeof DRAFTERS));
}
