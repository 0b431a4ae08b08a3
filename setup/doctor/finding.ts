import { messageOf } from '../../support/errors.js';
import type { Finding as InstallFinding } from '../check/finding.js';

export interface Finding extends InstallFinding {
  readonly check: 'addons' | 'backends' | 'memory' | 'model' | 'drives';
  /** Further lines, such as a compiler's output or each wrong answer. */
  readonly details?: readonly string[];
}

/** The project's errors read "cause; fix". */
export function findingFrom(
  check: Finding['check'],
  status: Finding['status'],
  error: unknown,
  otherFix: string,
): Finding {
  const [message, ...fix] = messageOf(error).split('; ');
  return { check, status, message, fix: fix.join('; ') || otherFix };
}
