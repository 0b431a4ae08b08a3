// Judges whether the links to the GPUs bound the speed. Their ceilings are not measured, so this is an inference.
import { formatBytes, formatRate, sum } from '../support/units.js';
import { percentOf, type Verdict } from './live-snapshot.js';
import type { ObservedEngine } from './observed-engine.js';
import type { RecentWork } from './recent-work.js';

/** Half of what PCIe 3.0 x16 carries, in bytes a second. */
const BUSY_LINK = 6e9;
/** One card is named once it takes this many times as long as another for its share of the work. */
const TOLERANCE = 1.5;

/** A card's link, which its logical devices share. */
interface Link {
  readonly name: string;
  /** The index of its first device. */
  readonly device: number;
  /** Uploaded in each pass. */
  readonly spineBytes: number;
  readonly layers: number;
  readonly seconds: number;
}

function linksOf(engine: ObservedEngine, work: RecentWork): Link[] {
  const { devices } = engine.status();
  const names = engine.info.devices.map(({ name }) => name);
  return [...new Set(names)].map((name) => {
    const total = (of: (device: number) => number): number => sum(names.map((own, at) => (own === name ? of(at) : 0)));
    return {
      name,
      device: names.indexOf(name),
      spineBytes: total((at) => devices[at].spine.uploadedBytes),
      layers: total((at) => engine.info.devices[at].layers.length),
      seconds: total((at) => work.deviceSeconds[at]),
    };
  });
}

const shareOf = (link: Link, links: readonly Link[], field: 'spineBytes' | 'layers' | 'seconds'): number =>
  link[field] / (sum(links.map((each) => each[field])) || 1);

const summaryOf = (links: readonly Link[]): string =>
  links.length > 1 ? `The links to the ${links.length} GPUs set the pace.` : 'The link to the GPU sets the pace.';

/** A card that takes longer than both its layers and its uploads explain probably has fewer lanes than the others. */
function slowLink(links: readonly Link[]): Verdict | undefined {
  const dueOf = (link: Link): number => Math.max(shareOf(link, links, 'spineBytes'), shareOf(link, links, 'layers'));
  const ranked = links.toSorted((a, b) => a.seconds / dueOf(a) - b.seconds / dueOf(b));
  const [best, worst] = [ranked[0], ranked[ranked.length - 1]];
  if (worst.spineBytes === 0 || worst.seconds / dueOf(worst) <= (TOLERANCE * best.seconds) / dueOf(best))
    return undefined;
  const [time, spine] = (['seconds', 'spineBytes'] as const).map((field) => percentOf(shareOf(worst, links, field), 1));
  return {
    cause: 'link',
    device: worst.device,
    summary: `The link to ${worst.name} sets the pace.`,
    evidence: `Passes spend ${time} of their time on that card, which takes ${spine} of the uploaded spine.`,
    advice: 'Check that its slot has as many PCIe lanes as the others, or leave it out of --device.',
  };
}

/** The verdict if some link carries enough spine to be busy. */
export function spineUploads(engine: ObservedEngine, work: RecentWork): Verdict | undefined {
  const links = linksOf(engine, work);
  const rates = links.map(({ spineBytes }) => (spineBytes * work.passes) / work.seconds);
  // A slow card holds every link to its own pace, so then only their sum may look busy.
  const slow = sum(rates) >= BUSY_LINK ? slowLink(links) : undefined;
  if (slow || Math.max(...rates) < BUSY_LINK) return slow;
  const each = links.map(({ name }, at) => formatRate(rates[at]) + (links.length > 1 ? ` to ${name}` : ''));
  const bytes = formatBytes(engine.status().spine.uploadedBytes);
  return {
    cause: 'link',
    summary: summaryOf(links),
    evidence: `Every pass uploads ${bytes} of spine that does not fit in VRAM, at ${each.join(' and ')}.`,
    advice: 'Free some VRAM, add a GPU, check that each card has all its PCIe lanes, or send several requests at once.',
  };
}

/** The verdict if experts keep the links busy. They are uploaded layer by layer, so only one link works at a time. */
export function expertUploads(engine: ObservedEngine, work: RecentWork): Verdict | undefined {
  const { memory, slots } = engine.status();
  if (!memory.some(({ tier }) => tier === 'vram')) return undefined;
  const slabs = memory.filter(({ tier, use }) => tier === 'ram' && (use === 'slabs' || use === 'expert_cache'));
  const rate = (work.expertsFromHost * sum(slabs.map(({ bytes }) => bytes))) / slots.total / work.seconds;
  // The device waits for these uploads, so a link that bounds the speed runs at nearly its full rate.
  if (rate < 2 * BUSY_LINK) return undefined;
  return {
    cause: 'link',
    summary: summaryOf(linksOf(engine, work)),
    evidence: `Experts that VRAM does not hold are uploaded at about ${formatRate(rate)}.`,
    advice: 'Free some VRAM or add a GPU, so that more experts are cached there.',
  };
}
