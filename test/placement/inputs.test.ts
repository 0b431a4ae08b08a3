// Drive specs, usage files, heat profiles and plans, as people type and save them.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ALL_BLOCKS, formatBlocks, parseBlocks } from '../../placement/planner/block-set.js';
import { parseDriveSpec, parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { loadHeatProfile, saveHeatProfile } from '../../placement/planner/heat-profile.js';
import { loadPlan, savePlan } from '../../placement/planner/plan-file.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import { readUsage } from '../../placement/planner/usage.js';
import { fileWith, FIXTURES, flipByte, geometryOf, REAL_GEOMETRY } from '../helpers/placement.js';
import { scratchFolder } from '../helpers/product.js';

const GEOMETRY = geometryOf(2, 3, 8, 2);

function refusesOrReads(read) {
  try {
    read();
  } catch (error) {
    if (error.name !== 'UserError') throw error;
  }
}

describe('drive specs', () => {
  test.each([
    ['/a,rate=7.1GB/s,capacity=2TB,limit=200MB/s', { location: '/a', rate: 7.1e9, capacity: 2e12, limit: 2e8 }],
    [
      ' /My Drive/k3/ , Capacity = 1.8 TiB , RATE = 7100mb/s,',
      { location: '/My Drive/k3', capacity: 1979120929997, rate: 7.1e9 },
    ],
    ['/a,b,rate=7,100 MB/s,capacity=1,8T', { location: '/a,b', rate: 7.1e9, capacity: 1.8e12 }],
    ['/a,rate=10Gb/s,limit=8gbps,capacity=2Tb', { rate: 1.25e9, limit: 1e9, capacity: 2e12 }],
    ['/a,rate=25 Gbit/s,limit=200MBps,capacity=5e9B', { rate: 3.125e9, limit: 2e8, capacity: 5e9 }],
    ['/a,rate=200000,capacity=5000000', { rate: 2e5, capacity: 5e6 }],
    ['~/k3', { location: join(homedir(), 'k3') }],
    ['"rel dir",limit=1MiB/sec', { location: resolve('rel dir'), limit: 2 ** 20 }],
    ['HTTP://Nas:8080/k3 x/,rate=1GB/s', { location: 'http://nas:8080/k3%20x', isUrl: true }],
  ])('%s', (text, expected) => expect(parseDriveSpec(text)).toMatchObject(expected));

  test.each([
    ['/a,rate=7100', /rate=7100 has no unit; write it like rate=7.1GB\/s/],
    ['/a,rate=fast', /is not an amount/],
    ['/a,rate=-1GB/s', /is not an amount/],
    ['/a,limit=0MB/s', /more than zero/],
    ['/a,capacity=1e30TB', /too large/],
    ['/a,capacity=2GB/s', /is a rate/],
    ['/a,speed=1GB/s', /no setting "speed"; use rate, capacity, limit/],
    ['/a,rate=1GB/s,rate=2GB/s', /gives rate twice/],
    ['/a rate=1GB/s', /comma before rate=/],
    ['rate=1GB/s', /needs a path/],
    [',rate=1GB/s', /needs a path/],
    ['s3://bucket/k3', /a path or an http\(s\) URL/],
    ['https://user:secret@nas/k3', /^the drive at nas must be readable without a name and password$/],
  ])('%s is refused', (text, message) => expect(() => parseDriveSpec(text)).toThrow(message));

  test('one drive twice is refused', () => expect(() => parseDriveSpecs(['/a', '/a/'])).toThrow('given twice'));

  test('any text is read or refused in words', () => {
    const part = fc.oneof(
      fc.string(),
      fc.constantFrom(',rate=', ',capacity=', '1.5', 'GB', '/s', 'http://', '~', ',', 'e9'),
    );
    const property = fc.property(fc.array(part), (parts) => refusesOrReads(() => parseDriveSpec(parts.join(''))));
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describe('usage', () => {
  const TRACE =
    '{"step":0,"layer":1,"ids":[0,2,2,1],"w":[1,1,1,1]}\n{"step":0,"layer":1,"ids":[2,0]}\n{"step":0,"layer":2,"ids":[1,2]}\n';
  const COUNTS = [2, 1, 3, 0, 1, 1];
  const countsOf = (...contents) => [
    ...readUsage(
      contents.map((content) => fileWith(content)),
      GEOMETRY,
    ),
  ];

  test('a trace gives rows by step and layer, joining continued lines and following restarts', () => {
    expect(readTrace(fileWith(`${TRACE}{"step":0,"layer":1,"ids":[1,0]}`), GEOMETRY)).toEqual([
      {
        step: 0,
        layer: 1,
        rows: [
          [0, 2],
          [2, 1],
          [2, 0],
        ],
      },
      { step: 0, layer: 2, rows: [[1, 2]] },
      { step: 0, layer: 1, rows: [[1, 0]] },
    ]);
  });

  test.each([
    ['a trace', TRACE],
    ['a trace from Windows', Buffer.from(`\ufeff${TRACE.replaceAll('\n', '\r\n\r\n')}`, 'utf16le')],
    ['a trace with no steps', TRACE.replaceAll('"step":0,', '')],
    ['the fork’s counts', '{"L1-E0.bin":2,"L1-E1.bin":1,"L1-E2.bin":3,"L2-E1.bin":1,"L2-E2.bin":1}'],
    ['short keys, gzipped', gzipSync('{"1-0":2,"1-1":1,"l1-e2.BIN":3,"2-1":1,"2-2":1}')],
  ])('%s', (_, content) => expect(countsOf(content)).toEqual(COUNTS));

  test('files of different kinds add up', () => {
    const heat = readFileSync(join(FIXTURES, 'heat.bin'));
    expect(countsOf(TRACE, '{"2-0":5}', heat)).toEqual([2, 1.5, 4, 6.5, 3, 3.5]);
  });

  test('a last line that a kill cut short is left out, with a warning', () => {
    const warnings = [];
    const usage = readUsage([fileWith(`${TRACE}{"step":1,"lay`)], GEOMETRY, (message) => warnings.push(message));
    expect([[...usage], warnings]).toEqual([COUNTS, [expect.stringContaining('line 4 is cut short')]]);
  });

  test.each([
    ['straight after it', `{"step":0,"lay${TRACE}`],
    ['on a fresh line', `{"step":0,"layer":1,"ids":[0,\n${TRACE}`],
    ['after the zeros of a power cut', `\0\0\0\0${TRACE}`],
  ])('a torn line is left out when the next run appends %s', (_, rest) => {
    const warnings = [];
    const usage = readUsage([fileWith(TRACE + rest)], GEOMETRY, (message) => warnings.push(message));
    expect([...usage]).toEqual(COUNTS.map((count) => 2 * count));
    expect(warnings).toEqual([expect.stringContaining('line 4 is cut short')]);
  });

  test.each([
    ['', /is empty/],
    ['{"layer":1,"ids":[0\n', /line 1 is not JSON/],
    [`${TRACE}oops\n`, /line 4 is not JSON/],
    ['{"layer":3,"ids":[0]}', /line 1: layer is 3: this model routes layers 1 to 2/],
    ['{"layer":1,"ids":[0,3]}', /ids.1 is 3: this model has experts 0 to 2/],
    ['{"layer":1}', /ids is missing/],
    ['{"L9-E0.bin":1}', /"L9-E0.bin" is not in this model/],
    ['{"1-0":-1}', /needs a count/],
    ['{"vocab_size":3}', /names no expert/],
    ['[1,2]', /is not a router trace/],
  ])('%j is refused', (content, message) => expect(() => countsOf(content)).toThrow(message));
});

describe('heat profiles', () => {
  test('version 1 opens', () => {
    expect([...loadHeatProfile(join(FIXTURES, 'heat.bin'), GEOMETRY)]).toEqual([0, 0.5, 1, 1.5, 2, 2.5]);
  });

  test('they are laid out as upstream’s', async () => {
    const file = join(scratchFolder(), 'new/heat.bin');
    expect(loadHeatProfile(file, REAL_GEOMETRY)).toBeUndefined();
    await saveHeatProfile(file, REAL_GEOMETRY, new Float32Array(82_432).fill(7, 34 * 896 + 311, 34 * 896 + 312));
    const bytes = readFileSync(file);
    expect([bytes.length, bytes.toString('latin1', 0, 8)]).toEqual([329_808, 'K3HEATv1']);
    expect([8, 12, 16, 20].map((at) => bytes.readUInt32LE(at))).toEqual([1, 1, 92, 896]);
    expect(bytes.readFloatLE(48 + 4 * (34 * 896 + 311))).toBe(7);
    expect(bytes.subarray(-32).toString('hex')).toBe(createHash('sha256').update(bytes.subarray(0, -32)).digest('hex'));
    expect(() => loadHeatProfile(file, GEOMETRY)).toThrow('another model’s: 92 layers of 896 experts');
  });

  test('a torn or damaged one is refused in words, and the next save mends it', async () => {
    const good = readFileSync(join(FIXTURES, 'heat.bin'));
    for (const length of [0, 7, 40, good.length - 1]) {
      expect(() => loadHeatProfile(fileWith(good.subarray(0, length)), GEOMETRY)).toThrow(/is damaged|is not a heat/);
    }
    const file = fileWith(good);
    flipByte(file, 50);
    expect(() => loadHeatProfile(file, GEOMETRY)).toThrow('is damaged');
    await saveHeatProfile(file, GEOMETRY, new Float32Array(6).fill(2));
    expect(loadHeatProfile(file, GEOMETRY)[5]).toBe(2);
  });
});

describe('plans', () => {
  const text = readFileSync(join(FIXTURES, 'plan.json'), 'utf8');
  const edited = (edit) => {
    const json = JSON.parse(text);
    edit(json);
    return fileWith(JSON.stringify(json));
  };

  test('version 1 opens, with paths taken from its folder, and survives saving', async () => {
    const plan = loadPlan(join(FIXTURES, 'plan.json'));
    expect(plan.geometry).toEqual(GEOMETRY);
    expect(plan.drives.map(({ location, rate }) => [location, rate])).toEqual([
      [join(FIXTURES, 'a'), 2e9],
      [join(FIXTURES, 'b'), 1e9],
    ]);
    const file = join(scratchFolder(), 'again.json');
    await savePlan(file, plan);
    expect(loadPlan(file)).toEqual(plan);
  });

  test('a BOM and CRLF change nothing', () => {
    const windows = loadPlan(fileWith(`\ufeff${text.replaceAll('\n', '\r\n')}`));
    expect(windows.patterns).toEqual(loadPlan(join(FIXTURES, 'plan.json')).patterns);
  });

  test.each([
    [(json) => delete json.format, /is not a plan/],
    [(json) => (json.version = 3), /version 3 plan; upgrade/],
    [(json) => (json.drives[1].rate = 0), /drives.1.rate is 0/],
    [(json) => (json.drives[1].location = 'a/'), /two drives have one location/],
    [(json) => (json.patterns[0][0] = '0-51'), /patterns.0.0.*expected blocks like/],
    [(json) => (json.patterns[0] = ['0-9', '11-50']), /leaves some blocks on no drive/],
    [(json) => json.drives.pop(), /one entry for each drive/],
    [(json) => json.layers.pop(), /layers must be 2 lists of 3 numbers/],
    [(json) => (json.layers[0][0] = 99), /missing pattern/],
  ])('a bad edit is refused (%#)', (edit, message) => expect(() => loadPlan(edited(edit))).toThrow(message));

  test('any set of blocks survives being written down', () => {
    fc.assert(
      fc.property(fc.bigInt(0n, ALL_BLOCKS), (set) => parseBlocks(formatBlocks(set)) === set),
      { seed: 1 },
    );
  });
});
