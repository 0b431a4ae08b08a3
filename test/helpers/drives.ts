// Copies of experts in every form that a drive can hold, and servers to put them behind.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import {
  closeSync,
  cpSync,
  createReadStream,
  mkdirSync,
  openSync,
  readdirSync,
  readSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';
import { afterAll, afterEach } from '@jest/globals';
import { expertGeometry } from '../../model/expert-geometry.js';
import { RESIDENT_FOLDER } from '../../model/layout.js';
import { TEXT_PREFIX } from '../../model/spine-tensors.js';
import { openExpertSources } from '../../setup/open/expert-sources.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { applyPlan as applyToStores } from '../../placement/store/apply.js';
import { packageRoot } from '../../support/package-root.js';
import { driveOf, makePlan } from './placement.js';
import { scratchFolder, startNode } from './product.js';

const cleanups = [];
afterEach(() => Promise.all(cleanups.splice(0).map((cleanup) => cleanup())));

/** Starts a supply that is closed when the test ends, and records what it reports. */
export async function startSupply(sources, options = {}) {
  const [warnings, reads] = [[], []];
  const supply = await sources.start({
    slots: 32,
    maxSlabBytes: 2 ** 30,
    onWarning: (message) => warnings.push(message),
    onRead: (read) => reads.push(read),
    ...options,
  });
  cleanups.push(() => supply.close());
  return { supply, warnings, reads };
}

export const bytesOf = (supply, pieces, blockBytes) =>
  Buffer.concat(
    pieces.map(({ slab, offset, blocks }) => supply.slabs[slab].subarray(offset, offset + blocks * blockBytes)),
  );

export async function readExpert(supply, layer, expert, blockBytes) {
  const read = supply.read(layer, expert, 'demand');
  try {
    return bytesOf(supply, await read.landed, blockBytes);
  } finally {
    read.release();
  }
}

/** Each expert's bytes in the checkpoint's shards. */
export function* originalExperts(checkpoint) {
  const geometry = expertGeometry(checkpoint.config);
  let shard = { file: '', bytes: Buffer.alloc(0) };
  for (const [layer, expert] of everyExpert(geometry)) {
    const { file, offset } = checkpoint.locateExpert(layer, expert);
    if (file !== shard.file) shard = { file, bytes: readFileSync(file) };
    yield { layer, expert, bytes: shard.bytes.subarray(offset, offset + geometry.expertBytes) };
  }
}

/** A folder of upstream's expert files. */
export function writeBinFolder(checkpoint, wanted = () => true, folder = scratchFolder()) {
  mkdirSync(folder, { recursive: true });
  for (const { layer, expert, bytes } of originalExperts(checkpoint)) {
    if (wanted(layer, expert)) writeFileSync(join(folder, `L${layer}-E${expert}.bin`), bytes);
  }
  return folder;
}

/** Opening a named pipe blocks in the kernel until it has a writer, as opening a file on a hung drive does. */
export function blockForever(file) {
  rmSync(file);
  execFileSync('mkfifo', [file]);
}

export async function until(holds) {
  while (!holds()) await new Promise((resolve) => setTimeout(resolve, 10));
}

/** Serves a folder with Range on loopback. `intercept(request, response)` returns true once it has taken a request. */
export async function serveFolder(folder, intercept = () => false) {
  const server = createServer((request, response) => {
    if (intercept(request, response)) return;
    const file = join(folder, decodeURIComponent(request.url));
    const size = statSync(file, { throwIfNoEntry: false })?.size;
    if (size === undefined) return response.writeHead(404).end('not found');
    const [, start, last] = (/^bytes=(\d+)-(\d+)$/.exec(request.headers.range ?? '') ?? []).map(Number);
    if (start === undefined) return createReadStream(file).pipe(response);
    if (start >= size) return response.writeHead(416).end();
    const end = Math.min(last, size - 1);
    response.writeHead(206, { 'content-range': `bytes ${start}-${end}/${size}`, 'content-length': end - start + 1 });
    createReadStream(file, { start, end, highWaterMark: 2 ** 20 }).pipe(response);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const stop = () => server.close().closeAllConnections();
  cleanups.push(stop);
  return { url: `http://127.0.0.1:${server.address().port}`, stop };
}

/** A hand-made drive whose one file is called `experts`, as a URL drive. */
export async function behindServer(drive, intercept) {
  const { url, stop } = await serveFolder(drive.path, intercept);
  const locate = (layer, id) => drive.holder.locate(layer, id).map((run) => ({ ...run, file: `${url}/experts` }));
  return { ...drive, path: url, holder: { ...drive.holder, locate }, stop };
}

/** Plans and writes stores in `count` new folders. Each has room for `share` of the experts. */
export async function applyPlan(checkpoint, { count, share = 1.2, ...options }) {
  const geometry = expertGeometry(checkpoint.config);
  const drives = Array.from({ length: count }, () => driveOf(geometry, share));
  const { plan, file, folders } = await makePlan(checkpoint.root, geometry, drives, options);
  await applyToStores(plan, { checkpoint, from: [], onWarning: () => {} });
  return { plan: file, folders };
}

/**
 * Starts one process that opens engine after engine, which is quicker than a `deltafin run` for each.
 * Returns a function from an engine's options and a request to the tokens, the warnings and the drives that served.
 */
export function engineProcess() {
  const script = `
    import { createInterface } from 'node:readline';
    import { openEngine } from ${JSON.stringify(pathToFileURL(join(packageRoot, 'dist/setup/open/engine.js')).href)};
    async function answer([options, request]) {
      const [tokens, warnings] = [[], []];
      const engine = await openEngine({ ...options, onWarning: (warning) => warnings.push(warning) });
      try {
        for await (const token of engine.generate(request)) tokens.push(token);
        const served = engine.status().drives.flatMap(({ path, bytes }) => (bytes > 0 ? path : []));
        return { tokens, warnings: warnings.join('\\n'), served };
      } finally {
        await engine.close();
      }
    }
    for await (const line of createInterface(process.stdin)) {
      console.log(JSON.stringify(await answer(JSON.parse(line)).catch(({ stack }) => ({ error: stack }))));
    }`;
  const file = join(scratchFolder(), 'engines.mjs');
  writeFileSync(file, script);
  const { child, output } = startNode([file], { input: null });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  afterAll(() => child.kill('SIGKILL'));
  return async (options, request) => {
    child.stdin.write(`${JSON.stringify([options, request])}\n`);
    const { value } = await lines.next();
    const result = value === undefined ? { error: output.stderr } : JSON.parse(value);
    if (result.error !== undefined) throw new Error(result.error);
    return result;
  };
}

export const dataFilesOf = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.blocks'))
    .map((name) => join(folder, name));

/** The checkpoint as upstream installs it, without any expert. */
export function writeSpineOnly(checkpoint) {
  const root = scratchFolder();
  cpSync(checkpoint.root, join(root, 'k3-meta'), { recursive: true, filter: (path) => !path.includes('.safetensors') });
  mkdirSync(join(root, RESIDENT_FOLDER), { recursive: true });
  for (const [name, { file, offset, bytes }] of checkpoint.spine) {
    const [tensor, descriptor] = [Buffer.alloc(bytes), openSync(file)];
    readSync(descriptor, tensor, 0, bytes, offset);
    closeSync(descriptor);
    writeFileSync(join(root, RESIDENT_FOLDER, TEXT_PREFIX + name), tensor);
  }
  return root;
}

/** Reads every expert through `openExpertSources`, and throws if one differs from `original`'s. */
export async function readEverything(original, options) {
  const warnings = [];
  const onWarning = (message) => message.includes('direct I/O') || warnings.push(message);
  const sources = await openExpertSources({ checkpoint: original, onWarning, ...options });
  const { supply, reads } = await startSupply(sources, { onWarning });
  const { blockBytes } = expertGeometry(original.config);
  await Promise.all(
    [...originalExperts(original)].map(async ({ layer, expert, bytes }) => {
      if (!bytes.equals(await readExpert(supply, layer, expert, blockBytes))) throw new Error(`L${layer}-E${expert}`);
    }),
  );
  const served = supply.drives().flatMap(({ path, bytes }) => (bytes > 0 ? path : []));
  return { warnings, reads, served, drives: supply.drives() };
}
