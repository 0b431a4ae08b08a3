// The threads that check hashes. One thread manages about 1.4 GB/s, which a drive or a fast link outruns.
import { availableParallelism } from 'node:os';
import { Piscina } from 'piscina';
import { builtModule } from '../../support/threads.js';
import type { HashResult, HashTask } from './hash-thread.js';

export type Hasher = (task: HashTask) => Promise<HashResult>;

export async function withHasher<Result>(use: (hash: Hasher) => Promise<Result>): Promise<Result> {
  const pool = new Piscina<HashTask, HashResult>({
    filename: builtModule('setup/check/hash-thread.js'),
    minThreads: 0,
    maxThreads: Math.min(4, availableParallelism()),
    idleTimeout: 60_000,
  });
  try {
    return await use((task) => pool.run(task));
  } finally {
    await pool.destroy();
  }
}
