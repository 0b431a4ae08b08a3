// The child process that measures one GPU's link to the host for `doctor --report`.
import { openBackend } from '../../gpu-worker/backend/device.js';
import type { ProbeTarget } from '../../gpu-worker/backend/probe/probe.js';
import { tellParent } from '../../gpu-worker/backend/probe/watched-child.js';
import { measureUploadRate } from '../../setup/prediction/rates.js';

const { name, ...options } = JSON.parse(process.argv[2]) as ProbeTarget;
tellParent({ doing: 'measuring its link' });
tellParent({ piece: measureUploadRate(openBackend({ name, options: { threads: 0, ...options } })) });
tellParent({ done: true });
