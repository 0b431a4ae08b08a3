// Runs a benchmark: every arm and peer in turn, each in a new process, round after round, saving as it goes.
import type { EngineOptions } from '../../coordinator/types.js';
import { messageOf, UserError } from '../../support/errors.js';
import { builtModule } from '../../support/threads.js';
import type { ChildReply, Measurement, ResultOf } from './child.js';
import { faultOf, type Expectation } from './oracle.js';
import { timePeer } from './peer.js';
import { timeProcess, type Limits } from './process.js';
import { emptyRun, saveRun, type Arm, type BenchRun } from './record.js';
import type { Question } from './trial.js';

export interface ArmOrder extends Pick<Arm, 'name' | 'flags' | 'monitoring'> {
  readonly options: EngineOptions;
}

export interface BenchOrder extends Limits {
  readonly arms: readonly ArmOrder[];
  readonly peers: readonly string[];
  readonly question: Question;
  readonly expected: Expectation;
  readonly reps: number;
  readonly file: string;
  readonly onWarning: (message: string) => void;
  readonly onProgress: (done: number, total: number) => void;
}

class Harness {
  readonly run: BenchRun;
  private readonly warned = new Set<string>();

  constructor(private readonly order: BenchOrder) {
    const { question, expected } = order;
    this.run = emptyRun(question.maxNew, expected.text !== undefined || expected.ids !== undefined);
  }

  async runArm({ options, ...labels }: ArmOrder): Promise<void> {
    const { question, expected } = this.order;
    const measurement = { trial: { options, monitoring: labels.monitoring, question } };
    const { result, seconds } = await this.inChild(measurement);
    const trial = { ...result.trial, process_seconds: seconds };
    let arm = this.run.arms.find(({ name }) => name === labels.name);
    if (!arm) {
      const ceilings = await this.inChild({ ceilings: { options, drives: result.setting.drives } });
      this.run.arms.push((arm = { ...labels, ...result.setting, ceilings: ceilings.result, trials: [] }));
    }
    arm.trials.push(trial);
    const fault = faultOf(trial, arm.trials[0], expected);
    if (fault) throw new UserError(fault);
  }

  /** A peer is asked for the first arm's prompt, and for as many tokens as that arm gave. */
  async runPeer(name: string, command: string): Promise<void> {
    const [{ prompt_ids: promptIds, trials }] = this.run.arms;
    const question = { prompt: this.order.question.prompt, promptIds, tokens: trials[0].ids.length };
    const trial = await timePeer(command, question, this.order);
    const peer = this.run.peers.find((earlier) => earlier.name === name);
    if (peer) peer.trials.push(trial);
    else this.run.peers.push({ name, command, trials: [trial] });
  }

  private async inChild<Kind extends Measurement>(
    measurement: Kind,
  ): Promise<{ result: ResultOf<Kind>; seconds: number }> {
    const child = {
      file: process.execPath,
      args: [builtModule('bench/harness/child.js')],
      input: JSON.stringify(measurement),
    };
    const { stdout, seconds } = await timeProcess(child, this.order);
    const answer = JSON.parse(stdout) as ChildReply<ResultOf<Kind>>;
    if ('error' in answer) throw new UserError(answer.error);
    for (const warning of answer.warnings) {
      if (!this.warned.has(warning)) this.order.onWarning(warning);
      this.warned.add(warning);
    }
    return { result: answer.result, seconds };
  }
}

/** Throws when nothing could be measured. A later failure ends the run, which is returned with its `failure` set. */
export async function runBench(order: BenchOrder): Promise<BenchRun> {
  const harness = new Harness(order);
  const { run } = harness;
  const turns = [
    ...order.arms.map((arm) => ({ name: `arm ${arm.name}`, take: () => harness.runArm(arm) })),
    ...order.peers.map((command, at) => {
      const name = order.peers.length > 1 ? `peer ${at + 1}` : 'peer';
      return { name, take: () => harness.runPeer(name, command) };
    }),
  ];
  // Each round starts one arm or peer later, so that drift over a round falls on everyone alike.
  const schedule = Array.from({ length: order.reps }, (_, round) =>
    turns.map((__, at) => turns[(round + at) % turns.length]),
  ).flat();

  for (const [done, { name, take }] of schedule.entries()) {
    order.onProgress(done, schedule.length);
    try {
      await take();
    } catch (error) {
      run.failure = turns.length > 1 ? `${name}: ${messageOf(error)}` : messageOf(error);
      if (run.arms.length === 0) throw new UserError(run.failure);
    }
    await saveRun(order.file, run);
    if (run.failure !== undefined) break;
  }
  return run;
}
