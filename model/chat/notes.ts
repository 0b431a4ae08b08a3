// Builds notes, the fixed system messages of K3's chat format. The model was trained on this exact wording.
import type { Json } from './json-reader.js';
import { sortedJson } from './python-json.js';
import { note, type PromptText } from './segments.js';

const fenced = (value: Json): string => '```json\n' + sortedJson(value) + '\n```';
const invokedWith = (setting: string): string => `The system is invoked with \`${setting}\`.\n`;
const RAW_JSON =
  'Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting.';

export const toolsNote = (tools: Json): PromptText[] =>
  note('tool-declare', `# Tools\nHere are the available tools, described in JSONSchema.\n\n${fenced(tools)}`);

export const moreToolsNote = (tools: Json): PromptText[] =>
  note(
    'tool-declare',
    '## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n' +
      `You have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n${fenced(tools)}`,
  );

export const effortNote = (effort: string): PromptText[] =>
  note(
    'thinking-effort',
    '`thinking_effort` guides on how much to think in your thinking channel (not including the response channel), ' +
      'supported values include `low`, `medium`, `high`, and `max`.\n' +
      `Now the system is invoked with \`thinking_effort=${effort}\`.`,
  );

export const mustCallNote = (): PromptText[] =>
  note('tool-choice', `${invokedWith('tool_choice=required')}You MUST call tools in the next message.`);

export const mustNotCallNote = (): PromptText[] =>
  note('tool-choice', `${invokedWith('tool_choice=none')}You MUST NOT call any tools in the next message.`);

export const jsonObjectNote = (): PromptText[] =>
  note('response-format', invokedWith('response_format=json_object') + RAW_JSON);

export const jsonSchemaNote = (schema: Json): PromptText[] =>
  note(
    'response-format',
    `${invokedWith('response_format=json_schema')}${RAW_JSON}\nThe JSON data must match the following schema:\n${fenced(schema)}`,
  );
