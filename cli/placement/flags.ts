// The flags that `setup` and `placement` share.
import { Option } from 'commander';

export const packExpertsOption = (): Option =>
  new Option(
    '--pack-experts <when>',
    'pack the experts losslessly, to about 0.87 of their size; "on" also converts a store',
  )
    .choices(['auto', 'on', 'off'])
    .default('auto');
