// The demands that `bench grammar` times, each with a turn that meets it.
import { closeTag, element, text, type PromptText } from '../../model/chat/segments.js';
import type { DemandedTool, OutputDemand } from '../../model/grammar/index.js';
import { Marker } from '../../model/stop-ids.js';

export interface GrammarCase {
  readonly name: string;
  readonly demand: OutputDemand;
  readonly turn: readonly PromptText[];
}

const PROSE =
  'Titan is the largest moon of Saturn, and the only one with a thick atmosphere. Rhea and Iapetus follow it. ';
const STRING = { type: 'string' };

const object = (properties: object): object => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

function turnOf(content: string, calls: readonly PromptText[] = []): PromptText[] {
  const tools = calls.length > 0 ? element('tools', {}, calls) : [];
  const thinking = [...text('I will answer briefly.'), ...closeTag('think')];
  return [
    ...thinking,
    ...element('response', {}, text(content)),
    ...tools,
    ...closeTag('message'),
    [Marker.endOfMessage, true],
  ];
}

function formatCase(name: string, schema: object | undefined, value: object): GrammarCase {
  const demand: OutputDemand = { format: { schema, strict: true, param: name }, startsIn: 'think' };
  return { name, demand, turn: turnOf(JSON.stringify(value)) };
}

function toolsCase(count: number): GrammarCase {
  const tools = Array.from({ length: count }, (_, at): DemandedTool => {
    const schema = object({
      path: STRING,
      [`text_${at}`]: STRING,
      line: { type: 'integer', minimum: 1 },
      mode: { enum: ['add', 'replace'] },
    });
    return { name: `edit_file_${at}`, schema, strict: true, param: 'tools' };
  });
  const values = { path: 'docs/moons.md', text_0: PROSE.repeat(3), line: 12, mode: 'replace' };
  const body = Object.entries(values).flatMap(([key, value]) =>
    element('argument', { key, type: typeof value }, text(String(value))),
  );
  const turn = turnOf('', element('call', { tool: 'edit_file_0', index: '1' }, body));
  return { name: `${count} strict tools`, demand: { tools, toolChoice: 'required', startsIn: 'think' }, turn };
}

const MOONS = {
  moons: ['Titan', 'Rhea', 'Iapetus'].map((name, at) => ({ name, note: PROSE, radius: 2574.7 / (at + 1) })),
};
const moonsSchema = (note: object): object =>
  object({ moons: { type: 'array', items: object({ name: STRING, note, radius: { type: 'number', minimum: 0 } }) } });

export const GRAMMAR_CASES: readonly GrammarCase[] = [
  formatCase('any object', undefined, MOONS),
  formatCase('nested schema', moonsSchema(STRING), MOONS),
  formatCase('maxLength 1000', moonsSchema({ ...STRING, maxLength: 1000 }), MOONS),
  formatCase(
    'formats and a pattern',
    object({
      at: { ...STRING, format: 'date-time' },
      by: { ...STRING, format: 'email' },
      id: { ...STRING, format: 'uuid' },
      note: { ...STRING, pattern: '^[A-Z][A-Za-z ,.]*$' },
    }),
    {
      at: '2005-01-14T12:43:00Z',
      by: 'huygens@probe.example',
      id: '123e4567-e89b-42d3-a456-426614174000',
      note: PROSE,
    },
  ),
  toolsCase(40),
];
