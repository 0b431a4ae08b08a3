// One result of doctor's checks, and how a thrown error becomes one.
import { messageOf } from '../../support/errors.js';
import type { Finding as InstallFinding } from '../check/finding.js';

export interface Finding extends InstallFinding {
  readonly check: 'addons' | 'backends' | 'memory' | 'model' | 'drives';
  /** Further lines, such as a compiler's output or each wrong answer. */
  readonly details?: readonly string[];
}

export const isSound = (findings: readonly Finding[]): boolean => findings.every(({ status }) => status !== 'error');

/** Splits a message of the form "cause; fix". `otherFix` serves when the message names no fix. */
export function findingFrom(
  check: Finding['check'],
  status: Finding['status'],
  error: unknown,
  otherFix: string,
): Finding {
  const [message, ...fix] = messageOf(error).split('; ');
  return { check, status, message, fix: fix.join('; ') || otherFix };
}
