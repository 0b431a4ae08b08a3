// Reads the scores that an interrupted `score` left in its `.part` file, so that the same command goes on from them.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { isTorn, readWholeLines } from '../../server/batch/line-file.js';
import { UserError } from '../../support/errors.js';
import { Totals } from './output.js';

const scoreFields = z.object({ ids: z.array(z.int()), token_logprobs: z.array(z.number().nullable()) });

export interface EarlierScores {
  readonly totals: Totals;
  /** The length of the whole lines. A torn one may follow. */
  readonly bytes: number;
  /**
   * The first line that has a score. The engine is exact, so scoring its ids again gives the same line unless the model,
   * the kind of device or `--logprobs` has changed.
   */
  readonly witness?: { readonly ids: readonly number[]; readonly line: string };
}

/** Changes nothing. Refuses a file whose lines are not the scores of the first `documents`. A missing file is empty. */
export async function readEarlierScores(path: string, documents: AsyncIterable<number[]>): Promise<EarlierScores> {
  const foreign = new UserError(`${path} exists and is not an output of deltafin score; give another name`);
  const [scoredIds, givenIds] = [createHash('sha256'), createHash('sha256')];
  const totals = new Totals();
  let witness: EarlierScores['witness'];
  const { wholeBytes, tail } = await readWholeLines(path, (line) => {
    try {
      const { ids, token_logprobs: logprobs } = scoreFields.parse(JSON.parse(line));
      scoredIds.update(`${ids.join()}\n`);
      totals.add(logprobs);
      if (ids.length > 1) witness ??= { ids, line };
    } catch {
      throw foreign;
    }
  });
  const afterIds = /\](.*)/s.exec(tail)?.[1] ?? '';
  if (!isTorn(tail, '{"ids":[') || !isTorn(afterIds, ',"token_logprobs":')) throw foreign;
  let left = totals.documents;
  for await (const ids of documents) {
    if (left-- === 0) break;
    givenIds.update(`${ids.join()}\n`);
  }
  if (scoredIds.digest().equals(givenIds.digest())) return { totals, bytes: wholeBytes, witness };
  throw new UserError(`${path} holds the scores of other texts; delete it, or give another --out`);
}
