// Saves chats as files: one as Markdown to read, or all of them as JSON, with every version and image.
import { make } from '../dom.js';
import { ENDINGS } from './answers.js';
import { listedChats, pathTo, turnsOf } from './chats.js';
import { FORMAT_VERSION, type Chat, type Turn } from './records.js';

function download(name: string, type: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(make('a', ''), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function paragraphsOf({ question, answer }: Turn): string[] {
  const images = question.images.map((image, index) => `![Attachment ${index + 1}](${image})`);
  const thought = answer.reasoning && answer.reasoning.replace(/^/gm, '> ');
  const ending = ENDINGS[answer.state];
  return ['## You', ...images, question.text, '## Answer', thought, answer.content, ending ? `_${ending}_` : ''];
}

export function exportChat({ title, settings, lastTurn }: Chat): void {
  const system = settings.system ? ['## System prompt', settings.system] : [];
  const paragraphs = [`# ${title}`, ...system, ...pathTo(lastTurn).flatMap(paragraphsOf)];
  const name = title.match(/[\p{L}\p{N}]+/gu)?.join('-') ?? 'chat';
  download(`${name}.md`, 'text/markdown', `${paragraphs.filter(Boolean).join('\n\n')}\n`);
}

export function exportAllChats(): void {
  const chats = listedChats();
  const file = {
    format: 'deltafin-chats',
    version: FORMAT_VERSION,
    chats,
    turns: chats.flatMap(({ id }) => turnsOf(id)),
  };
  download('deltafin-chats.json', 'application/json', JSON.stringify(file, null, 2));
}
