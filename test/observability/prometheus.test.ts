// The metrics, the scrape config, the alert rules and the dashboard, against a real Prometheus.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { readConfig } from '../../model/config.js';
import { packageRoot } from '../../support/package-root.js';
import { driveNames } from '../../observability/observed-engine.js';
import { K3_MINI, scratchFolder, testIf } from '../helpers/product.js';
import { onPath, startServer, until, user, vector } from '../helpers/server.js';
import { onStandIn } from '../helpers/stand-in.js';

const testWithPrometheus = testIf(onPath('prometheus') && onPath('promtool'), 'Prometheus is not installed');
const asset = (name) => join(packageRoot, 'observability', name);
const read = (name) => readFileSync(asset(name), 'utf8');
const RULES = parse(read('prometheus/alerts.yml')).groups[0].rules;
let server;
beforeAll(async () => {
  const flags = ['--device', 'cpu,cpu', '--cache-gb', '0.006', '--draft', 'ngram', '--draft-width', '3'];
  server = await startServer(['--drive', K3_MINI, ...flags], onStandIn());
});

function promtool(args, input) {
  const { status, stdout, stderr } = spawnSync('promtool', args, { input, encoding: 'utf8' });
  if (status !== 0) throw new Error(`promtool ${args.join(' ')}: ${stdout}${stderr}`);
  return stdout;
}

test('the metrics count what happened', async () => {
  const { usage } = await server.chat(vector('moons').request);
  const metric = await server.metrics();
  expect([metric('prefilled_tokens_total'), metric('generated_tokens_total')]).toEqual([
    usage.prompt_tokens,
    usage.completion_tokens,
  ]);
  expect([metric('time_to_first_token_seconds_count'), metric('requests_total{outcome="completed"}')]).toEqual([1, 1]);
  expect(metric('drive_finished_last_total')).toBeGreaterThan(0);
  expect([metric('bottleneck'), metric('drive_at_fault'), metric('engine_failing')]).toEqual([1, 0, 0]);
  expect(metric('spine_pass_bytes{stage="computed"}')).toBeGreaterThan(0);
  expect(metric('drive_read_seconds_count')).toBeGreaterThan(0);
  expect(metric(`drive_healthy{drive="${K3_MINI}"}`)).toBe(1);
});

test('each device has its own metrics, and the engine’s keep their labels and are the sums', async () => {
  await server.text({ prompt: 'The capital of France is', max_tokens: 2 });
  const metric = await server.metrics();
  const ofEach = (name, more = '') =>
    ['cpu', 'cpu #2'].map((device) => metric(`device_${name}{device="${device}"${more}}`));
  const total = ([first, second]) => (expect(Math.min(first, second)).toBeGreaterThan(0), first + second);
  expect(total(ofEach('layers', ',description="Stand-in GPU"'))).toBe(readConfig(K3_MINI).attention.length);
  expect(total(ofEach('planned_vram_bytes', ',use="spine"'))).toBe(
    metric('planned_memory_bytes{tier="vram",use="spine"}'),
  );
  expect(total(ofEach('spine_pass_bytes', ',stage="computed"'))).toBe(metric('spine_pass_bytes{stage="computed"}'));
  expect(total(ofEach('hand_overs_total'))).toBeGreaterThanOrEqual(metric('passes_total'));
  expect(total(ofEach('pass_seconds_total'))).toBeGreaterThan(metric('barrier_seconds_sum'));
  const { devices } = await (await fetch(`${server.url}/live`)).json();
  expect(devices.map(({ name }) => name)).toEqual(['cpu', 'cpu #2']);
});

test('drives get distinct names that hold no secret', () => {
  const drives = ['/a', '/a', 'https://me:secret@store.test/k3?signature=secret'].map((path) => ({ path }));
  expect(driveNames({ status: () => ({ drives }) })).toEqual(['/a', '/a #2', 'https://store.test/k3']);
});

test('every metric is named deltafin_ and documented, and the rules use only metrics that exist', async () => {
  const text = await (await fetch(`${server.url}/metrics`)).text();
  const names = [...text.matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name);
  const manual = readFileSync(join(packageRoot, 'docs/monitoring.md'), 'utf8');
  expect(
    names.filter((name) => !name.startsWith('deltafin_') || !manual.includes(`\`${name.slice('deltafin_'.length)}\``)),
  ).toEqual([]);
  for (const name of RULES.flatMap(({ expr }) => expr.match(/deltafin_\w+/g) ?? []))
    expect(text).toMatch(new RegExp(`^${name}[ {]`, 'm'));
});

testWithPrometheus(
  'promtool passes the metrics, the config and the rules, and each alert fires when it should',
  async () => {
    promtool(['check', 'metrics'], await (await fetch(`${server.url}/metrics`)).text());
    expect(promtool(['check', 'config', asset('prometheus/prometheus.yml')])).toContain(`${RULES.length} rules found`);
    expect(promtool(['test', 'rules', join(packageRoot, 'test/observability/alerts.test.yml')])).toContain('SUCCESS');
  },
);

testWithPrometheus('Prometheus scrapes the server, and every dashboard query returns data', async () => {
  const folder = scratchFolder();
  const instance = new URL(server.url).host;
  cpSync(asset('prometheus'), folder, { recursive: true });
  const config = read('prometheus/prometheus.yml')
    .replace("'127.0.0.1:8000'", `'${instance}'`)
    .replace('scrape_interval: 5s', 'scrape_interval: 200ms');
  writeFileSync(join(folder, 'prometheus.yml'), config);
  const flags = ['--config.file=prometheus.yml', '--storage.tsdb.path=data', '--web.listen-address=127.0.0.1:0'];
  // Prometheus otherwise takes five seconds to notice its first target.
  flags.push('--scrape.discovery-reload-interval=100ms');
  const prometheus = spawn('prometheus', flags, { cwd: folder, stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  prometheus.stderr.on('data', (text) => (log += text));
  try {
    const address = await until(() => log.includes('Server is ready') && /Listening on.*address=(\S+)/.exec(log)?.[1]);
    async function valuesOf(query) {
      const answer = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
      if (answer.status !== 'success') throw new Error(`${query}: ${answer.error}`);
      return answer.data.result.map(({ value }) => Number(value[1]));
    }
    await until(async () => (await valuesOf('up{job="deltafin"}'))[0] === 1);
    await server.chat({ messages: [user('Repeat after me: silver otter finds the key')] });
    const generated = (await server.metrics())('generated_tokens_total');
    await until(async () => (await valuesOf('deltafin_generated_tokens_total'))[0] === generated);

    const queries = JSON.parse(read('grafana/dashboards/deltafin.json')).panels.flatMap(({ targets }) =>
      targets.map(({ expr }) => expr),
    );
    expect(queries.length).toBeGreaterThan(20);
    const empty = [];
    for (const query of queries) {
      const values = await valuesOf(query.replaceAll('$instance', instance).replaceAll('$__rate_interval', '1m'));
      if (values.length === 0 || !values.every(Number.isFinite)) empty.push(query);
    }
    expect(empty).toEqual([]);
  } finally {
    prometheus.kill('SIGKILL');
    await once(prometheus, 'close');
  }
});
