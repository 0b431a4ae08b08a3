import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { divideRows } from '../../gpu-worker/models/k3/rows.js';

const part = fc.record({
  rows: fc.integer({ min: 1, max: 200 }),
  length: fc.nat(50),
  isSpeculative: fc.boolean(),
  isDropped: fc.boolean(),
  saves: fc.uniqueArray(fc.integer({ min: 1, max: 200 }), { maxLength: 4 }),
});

test('chunks cover each live row once, end runs at snapshots, and keep speculative rows together', () => {
  const holds = (parts) => {
    let firstRow = 0;
    const segments = parts.flatMap(({ rows, length, isSpeculative, isDropped, saves }) => {
      const ids = Array(isSpeculative ? 2 + (rows % 63) : rows).fill(0);
      const points = isSpeculative ? [] : saves.filter((at) => at <= rows).sort((a, b) => a - b);
      const snapshots = points.map((at) => ({ length: length + at }));
      const segment = { ids, firstRow, snapshots, start: length, isSpeculative };
      firstRow += ids.length;
      return isDropped ? [] : [segment];
    });
    const chunks = divideRows(segments, 64);
    for (const { rows } of chunks) expect(rows).toBeLessThanOrEqual(64);
    for (const segment of segments) {
      const runs = chunks.flatMap((chunk) =>
        chunk.runs.filter((run) => run.segment === segment).map((run) => ({ ...run, at: chunk.firstRow + run.row })),
      );
      const covered = runs.flatMap(({ at, rows, position }) =>
        Array.from({ length: rows }, (_, row) => [at + row, position + row]),
      );
      expect(covered).toEqual(segment.ids.map((_, row) => [segment.firstRow + row, segment.start + row]));
      expect(runs.filter((run) => run.snapshot).map(({ position, rows }) => ({ length: position + rows }))).toEqual(
        segment.snapshots,
      );
      if (segment.isSpeculative) expect(runs).toHaveLength(1);
    }
  };
  fc.assert(fc.property(fc.array(part, { maxLength: 6 }), holds), { seed: 1 });
});
