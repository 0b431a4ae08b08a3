// Writes generated tokens as JSON and reads them back, for the files from which an unfinished answer goes on.
import { isUint32Array, isUint8Array } from 'node:util/types';
import { z } from 'zod';
import { LOWEST_LOGPROB } from '../apis/openai/logprobs.js';

const tokenId = z.int().min(0);

export const savedToken = z.object({
  id: tokenId,
  logprobs: z.object({ logprob: z.number(), topIds: z.array(tokenId), topLogprobs: z.array(z.number()) }).optional(),
  finish: z.enum(['stop', 'length']).optional(),
});

function replace(_: string, value: unknown): unknown {
  if (isUint8Array(value)) return Buffer.from(value).toString('base64');
  if (isUint32Array(value)) return Array.from(value);
  return value === -Infinity ? LOWEST_LOGPROB : value;
}

/** Unlike plain JSON.stringify, this keeps a prompt's ids, an image's bytes and an impossible token's log-probability readable. */
export const savedJson = (value: object): string => JSON.stringify(value, replace);
