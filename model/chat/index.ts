// Exports K3's chat format, in which a conversation becomes a prompt, and generated ids become reasoning, content and
// tool calls.
export { readChat } from './chat-request.js';
export type { Conversation } from './conversation.js';
export { demandOf, mayNeedGrammar } from './output-demand.js';
export { OutputParser, type FinishReason, type OutputDelta, type ToolCall } from './output-parser.js';
export { encodeChat, renderChat, renderConversation, type RenderedChat } from './render.js';
export { ChatRequestError } from './request-fields.js';
export type { PromptText } from './segments.js';
