// What drafts gain when reads dominate: k3-mini with no cache behind a paced drive. `auto` starts cold on each task,
// and is set against no drafts and against fixed widths.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { openEngine } from '../../setup/open/engine.js';
import { chatPrompt } from '../../coordinator/prompt.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { bundledModelRoot } from '../../model/bundled.js';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { packageRoot } from '../../support/package-root.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { UserError } from '../../support/errors.js';
import { markdownTable } from '../../support/text-table.js';
import type { DrafterName, TaskName } from './names.js';
import { pacedMiniature, type Pace } from './paced.js';

const WEATHER_TOOL = {
  type: 'function',
  function: {
    name: 'get_weather',
    description: 'Get the current weather in a city',
    parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
  },
};

const ask = (content: string, tools?: object[]): object => ({ messages: [{ role: 'user', content }], tools });

const TASKS: Record<TaskName, object[]> = {
  stories: [ask('Tell me a story about a whale.')],
  facts: [ask('What are the three largest moons of Saturn?'), ask('What is 47 + 38?')],
  tools: [ask("What's the weather in Oslo and Lima?", [WEATHER_TOOL])],
  copying: ['silver otter finds the key', 'the patient cat held the bell', 'a young seal met Alice'].map((text) =>
    ask(`Repeat after me: ${text}`),
  ),
};

const WIDTHS = [1, 2, 4, 7];
const DRAFTERS: Record<DrafterName, string | undefined> = {
  ngram: undefined,
  dspark: join(packageRoot, 'test/models/dspark-mini'),
  qwen: join(packageRoot, 'test/models/qwen3-mini'),
};

export interface DraftingBenchOptions extends Pace {
  readonly tasks: readonly TaskName[];
  readonly drafters: readonly DrafterName[];
}

/** Decoding only: drafts do not touch the prefill. */
async function measure(
  pace: Pace,
  task: TaskName,
  arm: EngineOptions,
): Promise<{ rate: number; text: string; accepted: string }> {
  const engine = await openEngine({ ...pacedMiniature(pace), ...arm });
  try {
    const tokenizer = Tokenizer.open(bundledModelRoot);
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

async function compare(options: DraftingBenchOptions, task: TaskName, draft: DrafterName): Promise<string[]> {
  const { layers, perToken, expertBytes } = expertGeometry(readConfig(bundledModelRoot));
  const readSecondsPerToken = (layers * perToken * expertBytes) / (1e6 * options.mbps);
  const draftModel = DRAFTERS[draft];
  const off = await measure(options, task, { draft: 'off' });
  const auto = await measure(options, task, { draft: 'auto', draftModel });
  const fixed = [];
  for (const draftWidth of WIDTHS)
    fixed.push({ draftWidth, ...(await measure(options, task, { draft, draftModel, draftWidth })) });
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

export async function benchDrafting(options: DraftingBenchOptions): Promise<string> {
  const missing = options.drafters.find((name) => DRAFTERS[name] !== undefined && !existsSync(DRAFTERS[name]));
  if (missing) throw new UserError(`the miniature ${missing} comes only with a git checkout; give --drafter ngram`);
  const rows: string[][] = [];
  for (const task of options.tasks)
    for (const draft of options.drafters) rows.push(await compare(options, task, draft));
  return markdownTable(HEADINGS, rows);
}
