// The terminal side of `deltafin chat`. Answers go to stdout; prompts, reasoning and notes go to stderr.
import { homedir } from 'node:os';
import { createInterface, type Interface } from 'node:readline';
import { Conversation, type ConversationOptions, type TurnStats } from './conversation.js';
import { messageOf, UserError } from '../../support/errors.js';
import { engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { openEngineShowingProgress, showPrefill } from '../common/engine-progress.js';
import { warn, type ProgressBar } from '../common/terminal.js';

export interface ChatFlags extends EngineFlags, ConversationOptions {
  readonly stateDir?: string;
  readonly stats?: boolean;
}

const HELP =
  '/image FILE adds an image to the next message, /new starts over and /exit leaves. End a line with \\ to go on. Ctrl-C stops an answer.';

/** The model's text must not drive the terminal. */
const printable = (text: string, { isTTY }: NodeJS.WriteStream): string =>
  isTTY ? text.replace(/[^\P{Cc}\n\t]/gu, '') : text;

function aside(text: string): void {
  const { stderr } = process;
  stderr.write(
    stderr.isTTY && stderr.hasColors() ? `\x1b[2m${printable(text, stderr)}\x1b[22m` : printable(text, stderr),
  );
}

/** A path as it is typed, or as a terminal writes a file that is dropped on it: in quotes, or with backslashes. */
function typedPath(typed: string): string {
  const text = typed.trim();
  if (text === '') throw new UserError('give the image’s file, as in /image flag.png');
  const path = /^(["'])(.*)\1$/.exec(text)?.[2] ?? text.replace(/\\(.)/g, '$1');
  return path.replace(/^~(?=\/)/, homedir);
}

function describeTurn({
  promptTokens,
  cachedTokens,
  generatedTokens,
  prefillSeconds,
  decodeSeconds,
}: TurnStats): string {
  const speed = decodeSeconds > 0 ? `, ${((generatedTokens - 1) / decodeSeconds).toFixed(2)} tokens/s` : '';
  return `[${promptTokens} prompt tokens, ${cachedTokens} reused, ${prefillSeconds.toFixed(1)} s; ${generatedTokens} generated${speed}]\n`;
}

async function answer(
  conversation: Conversation,
  message: string,
  prefill: ProgressBar,
  signal: AbortSignal,
): Promise<TurnStats> {
  let isReasoning = false;
  try {
    return await conversation.ask(message, signal, ({ reasoning, content, finishReason }) => {
      prefill.stop();
      if (reasoning) aside(reasoning);
      isReasoning ||= reasoning !== '';
      if (isReasoning && (content || finishReason)) {
        aside('\n');
        isReasoning = false;
      }
      process.stdout.write(printable(content, process.stdout));
    });
  } finally {
    prefill.stop();
    process.stdout.write('\n');
  }
}

async function* messagesFrom(lines: Interface, prompt: (text: string) => void): AsyncGenerator<string> {
  let message = '';
  prompt('> ');
  for await (const line of lines) {
    message += line.replace(/^\uFEFF/, '');
    if (line.endsWith('\\')) {
      message = `${message.slice(0, -1)}\n`;
      prompt('. ');
      continue;
    }
    if (message.trim() !== '') yield message;
    message = '';
    prompt('> ');
  }
  if (message.trim() !== '') yield message.slice(0, -1);
}

async function converse(conversation: Conversation, prefill: ProgressBar, showStats: boolean): Promise<void> {
  const isInteractive = process.stdin.isTTY && process.stderr.isTTY;
  const lines = createInterface({
    input: process.stdin,
    output: isInteractive ? process.stderr : undefined,
    crlfDelay: Infinity,
  });
  let canPrompt = isInteractive;
  let answering: AbortController | undefined;
  lines.on('close', () => (canPrompt = false));
  lines.on('SIGINT', () => (answering ? answering.abort() : lines.close()));
  const prompt = (text: string): void => {
    lines.setPrompt(text);
    if (canPrompt) lines.prompt();
  };

  async function takeTurn(message: string): Promise<void> {
    const { signal } = (answering = new AbortController());
    try {
      const stats = await answer(conversation, message, prefill, signal);
      if (stats.isCutShort) warn('the answer was cut short by --max-new or the context');
      if (showStats) aside(describeTurn(stats));
    } catch (error) {
      if (!isInteractive) throw error;
      warn(signal.aborted ? 'stopped; that turn is forgotten' : messageOf(error));
    }
    answering = undefined;
  }

  async function attach(typed: string): Promise<void> {
    try {
      await conversation.attach(typedPath(typed));
    } catch (error) {
      if (!isInteractive) throw error;
      warn(messageOf(error));
    }
  }

  if (isInteractive) aside(`${HELP}\n`);
  try {
    for await (const message of messagesFrom(lines, prompt)) {
      const command = message.trim().toLowerCase();
      if (command === '/exit' || command === '/quit') break;
      if (command === '/new') conversation.reset();
      else if (command === '/help') aside(`${HELP}\n`);
      else if (/^\/image(\s|$)/.test(command)) await attach(message.trim().slice('/image'.length));
      else await takeTurn(message);
    }
  } finally {
    lines.close();
  }
}

export async function chat(flags: ChatFlags): Promise<void> {
  const engine = await openEngineShowingProgress({ ...engineOptions(flags), reuseState: true });
  try {
    await converse(new Conversation(engine, flags), showPrefill(engine), flags.stats ?? false);
  } finally {
    await engine.close();
  }
}
