// One unpaced drive with checksums on, in turns with fio on the same file.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { z } from 'zod';
import { codeOf, messageOf, UserError } from '../../support/errors.js';
import { roundRobinLayout } from '../../placement/simulator/baselines.js';
import { aliasedHolder } from './aliased-experts.js';
import { timeReads, withSupply, type DriveBench } from './scratch.js';
import { spreadOf, type Spread } from '../harness/spread.js';

/** Bytes a second. */
export interface UnpacedRates {
  /** Every expert of the file asked for at once, as in a prefill. */
  readonly sweep: Spread;
  /** Sixteen at a time, each batch waiting for the last, as in decoding. */
  readonly layers: Spread;
  /** The better of FIO_JOBS; absent when fio is not installed. */
  readonly fio?: Spread;
}

const ROUND_SECONDS = 1;
const FIO_JOBS = [
  ['--bs=1M', '--iodepth=32'],
  ['--bs=4M', '--iodepth=8'],
];
/** Slabs are in huge pages, which can triple a drive's rate, so fio's buffers get them too. */
const HUGE_PAGES = { GLIBC_TUNABLES: 'glibc.malloc.hugetlb=1' };

const fioReport = z.object({ jobs: z.tuple([z.object({ read: z.object({ bw_bytes: z.number() }) })]) });

async function fioRate(file: string, job: readonly string[]): Promise<number | undefined> {
  const engine = process.platform === 'linux' ? 'libaio' : 'posixaio';
  const args = ['--name=read', '--readonly', '--rw=read', '--direct=1', `--ioengine=${engine}`, '--output-format=json'];
  args.push('--time_based', `--runtime=${ROUND_SECONDS}`, `--filename=${file.replaceAll(':', '\\:')}`, ...job);
  try {
    const { stdout } = await promisify(execFile)('fio', args, { env: { ...process.env, ...HUGE_PAGES } });
    return fioReport.parse(JSON.parse(stdout.slice(stdout.indexOf('{')))).jobs[0].read.bw_bytes;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw new UserError(`fio failed: ${messageOf(error)}`);
  }
}

export function measureUnpaced(bench: DriveBench, rounds: number): Promise<UnpacedRates> {
  const { geometry, experts: file } = bench;
  const holder = aliasedHolder(geometry, roundRobinLayout(geometry, 1), 0, file);
  return withSupply(bench, [{ path: file.file, holder }], async (supply) => {
    let next = 0;
    async function rateInBatchesOf(count: number): Promise<number> {
      let [bytes, seconds] = [0, 0];
      for (; seconds < ROUND_SECONDS; bytes += count * geometry.expertBytes) {
        const experts = Array.from({ length: count }, () => next++ % file.experts.length);
        seconds += await timeReads(supply, { layer: geometry.firstLayer, experts });
      }
      return bytes / seconds;
    }

    const [sweep, layers]: number[][] = [[], []];
    const fio = FIO_JOBS.map((): number[] => []);
    for (let round = 0; round < rounds; round++) {
      for (const [at, job] of FIO_JOBS.entries()) {
        const rate = await fioRate(file.file, job);
        if (rate !== undefined) fio[at].push(rate);
      }
      sweep.push(await rateInBatchesOf(file.experts.length));
      layers.push(await rateInBatchesOf(geometry.perToken));
    }
    const best = fio.flatMap((rates) => (rates.length > 0 ? spreadOf(rates) : [])).sort((a, b) => b.median - a.median);
    return { sweep: spreadOf(sweep), layers: spreadOf(layers), fio: best.at(0) };
  });
}
