// Reads the user's choice of devices: `auto`, one name, or a list such as "cuda:0,cuda:1".
import { UserError } from '../../support/errors.js';
import type { BackendName } from './backend.js';

export type DeviceChoice = 'auto' | BackendName | `cuda:${number}` | `${'cpu' | 'cuda' | `cuda:${number}`},${string}`;

export interface NamedDevice {
  readonly name: BackendName;
  /** Which of the machine's GPUs. */
  readonly ordinal: number;
}

export const MAX_DEVICES = 8;
const MAX_QUOTED_LENGTH = 40;
const EXAMPLE = 'cuda:0,cuda:1';

export const deviceName = ({ name, ordinal }: NamedDevice): string => (name === 'cuda' ? `cuda:${ordinal}` : name);

function parseItem(item: string): NamedDevice {
  if (item === 'cpu' || item === 'metal') return { name: item, ordinal: 0 };
  if (item === 'mps') return { name: 'metal', ordinal: 0 }; // Upstream's name.
  if (/^cuda(:\d{1,3})?$/.test(item)) return { name: 'cuda', ordinal: Number(item.split(':')[1] ?? 0) };

  if (item === '') throw new UserError(`a device's name is empty; give auto, one device, or a list such as ${EXAMPLE}`);
  if (item === 'auto') throw new UserError('a list of devices cannot hold auto; give auto alone, or name each GPU');
  if (/^\d{1,3}$/.test(item)) throw new UserError(`there is no device "${item}"; name that GPU as cuda:${item}`);
  const quoted = JSON.stringify(item.length > MAX_QUOTED_LENGTH ? `${item.slice(0, MAX_QUOTED_LENGTH)}…` : item);
  throw new UserError(
    `there is no device ${quoted}; give auto, cpu, cuda, cuda:N, metal, or a list with commas such as ${EXAMPLE}`,
  );
}

/** The devices that `text` names, in any letter case, or none for `auto`. A GPU may be named more than once. */
export function parseDevices(text: string): NamedDevice[] {
  const items = text.split(',', MAX_DEVICES + 1).map((item) => item.trim().toLowerCase());
  if (items.length === 1 && items[0] === 'auto') return [];
  const devices = items.map(parseItem);
  if (devices.length > MAX_DEVICES) throw new UserError(`a list of devices may have at most ${MAX_DEVICES}`);

  const [{ name }] = devices;
  const other = devices.find((device) => device.name !== name);
  if (other) throw new UserError(`a list of devices cannot mix ${name} and ${other.name}`);
  if (name === 'metal' && devices.length > 1) throw new UserError('a Mac has one GPU, so name metal only once');
  return devices;
}
