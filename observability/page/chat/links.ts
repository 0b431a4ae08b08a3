// Opens the chat that the address names. A link to an answer rebuilds its chat from the server, for another device.
import { getJson, Refusal } from '../api.js';
import { notify } from '../notices.js';
import { addTurn, allTurns, changeSettings, chatOf, listedChats, openChat, showVersion } from './chats.js';
import type { Answer, Question } from './records.js';
import { IMAGE_MARK, takeResponse, writtenIn, type Item, type ServerResponse } from './responses.js';

export const linkTo = (responseId: string): string => new URL(`#${responseId}`, location.href).href;

async function inputOf(id: string): Promise<Item[]> {
  const items: Item[] = [];
  for (let after = ''; ; after = `&after=${items.at(-1)?.id ?? ''}`) {
    const path = `v1/responses/${id}/input_items?order=asc&limit=100${after}`;
    const page = await getJson<{ data: Item[]; has_more: boolean }>(path);
    items.push(...page.data);
    if (!page.has_more) return items;
  }
}

function questionIn({ content = [] }: Item): Question {
  const firstText = content.findIndex(({ text }) => text !== undefined);
  const pieces = content.slice(firstText < 0 ? content.length : firstText).map(({ text }) => text ?? IMAGE_MARK);
  return { text: pieces.join(''), images: content.flatMap(({ image_url }) => image_url ?? []) };
}

async function fetchChat(id: string): Promise<void> {
  const [response, items] = await Promise.all([getJson<ServerResponse>(`v1/responses/${id}`), inputOf(id)]);
  const effort = response.reasoning?.effort ?? 'low';
  const starts = items.flatMap(({ role }, at) => (role === 'user' ? at : []));
  openChat(undefined);
  changeSettings({ system: response.instructions ?? '', effort });
  let parent: string | undefined;
  for (const [at, start] of starts.entries()) {
    const before = writtenIn(items.slice(start + 1, starts.at(at + 1)));
    const answer: Answer = { state: 'done', effort, ...before, before };
    if (at === starts.length - 1) takeResponse(answer, response);
    parent = addTurn(parent, questionIn(items[start]), answer).id;
  }
}

/** With no chat in the address, the latest one opens. */
export async function openAddressedChat(): Promise<void> {
  const name = location.hash.slice(1);
  const known = allTurns().find((turn) => turn.answer.responseId === name && !chatOf(turn)?.deletedAt);
  if (known) {
    showVersion(known);
    openChat(chatOf(known));
  } else if (/^resp_[\da-f]+$/.test(name)) {
    await fetchChat(name).catch((error: unknown) => {
      notify(
        `That link could not be opened. ${error instanceof Refusal ? error.message : 'The server did not answer.'}`,
      );
    });
  } else openChat(listedChats().find(({ id }) => name === '' || id === name));
}
