// Formats doctor's findings as text for the terminal.
import type { DoctorReport } from './doctor.js';
import type { Finding } from './finding.js';

const MAX_DETAILS = 8;
const INDENT = ' '.repeat(19);

function describeFinding({ status, check, message, fix, details = [] }: Finding): string[] {
  const hidden = details.length - MAX_DETAILS;
  const below = [
    ...details.slice(0, MAX_DETAILS),
    ...(hidden > 0 ? [`(${hidden} more lines with --json)`] : []),
    ...(fix === undefined ? [] : [`fix: ${fix}`]),
  ];
  return [`${status.padEnd(9)}${check.padEnd(10)}${message}`, ...below.map((line) => INDENT + line)];
}

export function describeReport({ system, findings }: DoctorReport): string {
  const count = (status: Finding['status']): string => {
    const found = findings.filter((finding) => finding.status === status).length;
    return `${found} ${status}${found === 1 ? '' : 's'}`;
  };
  const lines = [
    `deltafin ${system.deltafin}, Node ${system.node}, ${system.os}, ${system.cpu}`,
    '',
    ...findings.flatMap(describeFinding),
    '',
    `${count('error')}, ${count('warning')}`,
  ];
  // Findings quote file names and drivers' messages, which may hold control characters.
  return lines.map((line) => line.replace(/\p{Cc}/gu, ' ')).join('\n');
}
