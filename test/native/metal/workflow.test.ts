import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { packageRoot } from '../../../support/package-root.js';
import { isOnPath } from '../../helpers/metal.js';
import { testIf } from '../../helpers/product.js';

testIf(isOnPath('actionlint'), 'no actionlint')('the GitHub workflow passes actionlint', () => {
  const result = spawnSync('actionlint', [join(packageRoot, '.github/workflows/ci.yml')], { encoding: 'utf8' });
  expect(result).toMatchObject({ status: 0, stdout: '', stderr: '' });
});
