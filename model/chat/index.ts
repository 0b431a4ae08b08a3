// Exports K3's chat format, in which a request becomes a prompt, and generated ids become reasoning, content and tool calls.
export { OutputParser, type FinishReason, type OutputDelta, type ToolCall } from './output-parser.js';
export { encodeChat, renderChat, type RenderedChat } from './render.js';
export { ChatRequestError } from './request-fields.js';
export type { PromptText } from './segments.js';
