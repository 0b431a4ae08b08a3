// Runs reads and writes side by side, such that none is still running when a failure is reported.

export async function allEnded<Result>(tasks: readonly Promise<Result>[]): Promise<Result[]> {
  await Promise.allSettled(tasks);
  return Promise.all(tasks);
}

/** Starts the items in order, `lanes` at a time, and starts no more once one has failed. */
export async function inLanes<Item>(
  lanes: number,
  items: Iterable<Item>,
  work: (item: Item) => Promise<unknown>,
): Promise<void> {
  const queue = [...items].reverse();
  const runLane = async (): Promise<void> => {
    try {
      while (queue.length > 0) for (const item of queue.splice(-1)) await work(item);
    } finally {
      queue.length = 0;
    }
  };
  await allEnded(Array.from({ length: lanes }, runLane));
}
