// Lists the machine's NVIDIA GPUs without opening one, which would take some of its memory until the process ends.
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import type { BackendAddon, ListedGpu } from './backend.js';

/** Empty if CUDA is not built, or finds no driver or GPU. Opening GPU 0 then says which. */
export const listGpus = (): ListedGpu[] => (isAddonBuilt('cuda') ? (loadAddon('cuda') as BackendAddon).gpus() : []);
