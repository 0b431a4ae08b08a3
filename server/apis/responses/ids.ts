// Builds the ids of a response and of its items. An item's id holds its response's id and its position there, so it is
// the same whenever the response is spelled again, and it leads back to the item with no index.

export const responseId = (answerId: string): string => `resp_${answerId}`;

/** An input item's prefix is `in`. An output item's is the one that OpenAI gives its kind. */
export const itemId = (prefix: string, answerId: string, index: number): string => `${prefix}_${answerId}${index}`;

export const callId = (answerId: string, index: number): string => `call_${answerId.slice(0, 24)}${index}`;

export function placeOfItem(id: string): { responseId: string; isInput: boolean; index: number } | undefined {
  const match = /^([a-z]+)_([\da-f]{48})(\d{1,9})$/.exec(id);
  return match ? { responseId: responseId(match[2]), isInput: match[1] === 'in', index: Number(match[3]) } : undefined;
}
